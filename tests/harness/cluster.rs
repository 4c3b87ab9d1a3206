//! Creating, starting, stopping and crashing one cluster.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

use crate::installation::{give_to_server_user, isolate};
use crate::process::{tells_of_stray_signal, was_sent};
use crate::{Installation, Restriction, Session, Signal, server_dir, signal, wait_until};

/// Quiet and quick. Benchmarks set what they need on top.
const BASE_SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", ""),
    ("shared_buffers", "32MB"),
    ("fsync", "off"),
    ("autovacuum", "off"),
    ("checkpoint_timeout", "1d"),
    ("max_wal_size", "20GB"),
    ("log_line_prefix", "%m [%p] %b "),
];

#[derive(Clone)]
pub struct Builder {
    installation: Installation,
    settings: Vec<(String, String)>,
    initdb_args: Vec<String>,
    parent: PathBuf,
    restrictions: Vec<Restriction>,
    environment: Vec<(String, OsString)>,
    lazy: bool,
}

impl Builder {
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn initdb_arg(mut self, arg: &str) -> Self {
        self.initdb_args.push(arg.to_owned());
        self
    }

    /// Puts the data directory under `parent`, not in the system's temporary folder.
    pub fn under(mut self, parent: impl Into<PathBuf>) -> Self {
        self.parent = parent.into();
        self
    }

    pub fn restrict(mut self, restriction: Restriction) -> Self {
        self.restrictions.push(restriction);
        self
    }

    /// Takes back all restrictions, also the filter that `SYSCALL_FILTER=on` asks for.
    pub fn unrestricted(mut self) -> Self {
        self.restrictions.clear();
        self
    }

    /// Sets a variable in the server's environment.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    pub fn installation(mut self, installation: Installation) -> Self {
        self.installation = installation;
        self
    }

    /// Runs initdb, and leaves the cluster stopped.
    pub fn create(self) -> Cluster {
        let cluster = self.empty();
        self.installation.initdb(&self.initdb_args, &cluster.data_dir());
        self.configure(&cluster);
        cluster
    }

    /// Creates and starts the cluster. With lazy_drop, database `postgres` has the extension.
    pub fn start(self) -> Cluster {
        let mut cluster = self.create();
        cluster.start();
        if cluster.lazy {
            cluster.run("CREATE EXTENSION lazy_drop");
        }
        cluster
    }

    /// A cluster with no data directory yet.
    pub(crate) fn empty(&self) -> Cluster {
        Cluster {
            installation: self.installation.clone(),
            lazy: self.lazy,
            restrictions: self.restrictions.clone(),
            environment: self.environment.clone(),
            postmaster: None,
            checked_log_lines: AtomicUsize::new(0),
            home: server_dir(std::env::temp_dir()),
            storage: server_dir(&self.parent),
        }
    }

    pub(crate) fn configure(&self, cluster: &Cluster) {
        let library = if self.lazy { "lazy_drop" } else { "" };
        cluster.configure("shared_preload_libraries", library);
        cluster.configure("unix_socket_directories", cluster.home().display());
        for (name, value) in BASE_SETTINGS {
            cluster.configure(name, value);
        }
        for (name, value) in &self.settings {
            cluster.configure(name, value);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shutdown {
    Smart,
    Fast,
    Immediate,
}

pub struct Cluster {
    pub installation: Installation,
    /// Whether the server preloads lazy_drop.
    pub lazy: bool,
    restrictions: Vec<Restriction>,
    environment: Vec<(String, OsString)>,
    postmaster: Option<Child>,
    /// How much of the log [`Self::check_log`] has passed, with the exceptions that it was given.
    pub(crate) checked_log_lines: AtomicUsize,
    home: TempDir,
    storage: TempDir,
}

impl Cluster {
    /// A cluster that preloads lazy_drop.
    pub fn lazy() -> Builder {
        Self::builder(true)
    }

    /// A cluster that does not load lazy_drop.
    pub fn stock() -> Builder {
        Self::builder(false)
    }

    pub fn builder(lazy: bool) -> Builder {
        Builder {
            installation: Installation::current(),
            settings: Vec::new(),
            initdb_args: Vec::new(),
            parent: std::env::temp_dir(),
            restrictions: crate::restriction::by_default(),
            environment: Vec::new(),
            lazy,
        }
    }

    /// The folder of the socket and the log, and a place for a test's own files.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.storage.path().join("data")
    }

    /// A new folder in [`Self::home`] that the server may write.
    pub fn make_dir(&self, name: &str) -> PathBuf {
        let dir = self.home().join(name);
        fs::create_dir(&dir).unwrap();
        give_to_server_user(&dir);
        dir
    }

    /// Adds a line to postgresql.conf, for the next start or reload.
    pub fn configure(&self, name: &str, value: impl ToString) {
        let path = self.data_dir().join("postgresql.conf");
        let mut file = File::options().append(true).open(path).unwrap();
        writeln!(file, "{name} = '{}'", value.to_string().replace('\'', "''")).unwrap();
    }

    /// Changes a setting of the running server, and waits until new connections have it.
    pub fn reload(&self, name: &str, value: impl ToString) {
        let loaded_at = || self.value::<String>("SELECT pg_conf_load_time()");
        let before = loaded_at();
        self.configure(name, value);
        signal(self.postmaster_pid(), Signal::SIGHUP);
        wait_until("the server has reloaded", || loaded_at() != before);
    }

    /// Chooses whether the next start preloads lazy_drop.
    pub fn preload(&mut self, lazy: bool) {
        self.lazy = lazy;
        self.configure("shared_preload_libraries", if lazy { "lazy_drop" } else { "" });
    }

    /// Starts the server, and waits until it takes connections and the worker, if any, runs.
    pub fn start(&mut self) {
        assert!(self.try_start(), "the server did not start");
        self.wait_for_worker();
    }

    /// Starts the server. Returns true once it takes connections, and false if it exits first.
    pub fn try_start(&mut self) -> bool {
        self.launch();
        let mut exited = false;
        wait_until("the server has started", || {
            exited = self.postmaster.as_mut().unwrap().try_wait().unwrap().is_some();
            exited || self.try_connect("postgres", "postgres").is_ok()
        });
        if exited {
            self.wait_until_stopped();
        }
        !exited
    }

    /// Starts the server without waiting for it.
    pub fn launch(&mut self) {
        self.launch_with(self.installation.restricted_command("postgres", &self.restrictions));
    }

    /// As [`Self::start`], under a tool such as valgrind, which is given with its arguments.
    pub fn start_under(&mut self, tool: &[&str]) {
        let mut command = self.installation.restricted_command("/usr/bin/env", &self.restrictions);
        command.args(tool).arg(self.installation.bindir.join("postgres"));
        self.launch_with(command);
        wait_until("the server has started", || self.try_connect("postgres", "postgres").is_ok());
        self.wait_for_worker();
    }

    fn launch_with(&mut self, mut command: Command) {
        assert!(self.postmaster.is_none(), "the server is running already");
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        command.arg("-D").arg(self.data_dir()).envs(self.environment.clone());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.postmaster = Some(command.spawn().expect("could not run postgres"));
    }

    /// Waits until a worker that takes graves is running, if the server should have one.
    pub fn wait_for_worker(&self) {
        if self.lazy {
            self.wait_for(
                "SELECT current_setting('max_worker_processes') = '0' OR EXISTS (
                     SELECT FROM pg_stat_activity
                     WHERE backend_type = 'lazy_drop worker' AND query <> '')",
            );
        }
    }

    pub fn stop(&mut self, mode: Shutdown) {
        self.request_stop(mode);
        self.wait_until_stopped();
    }

    pub fn request_stop(&self, mode: Shutdown) {
        let request = match mode {
            Shutdown::Smart => Signal::SIGTERM,
            Shutdown::Fast => Signal::SIGINT,
            Shutdown::Immediate => Signal::SIGQUIT,
        };
        signal(self.postmaster_pid(), request);
    }

    pub fn wait_until_stopped(&mut self) {
        let postmaster = self.postmaster.as_mut().expect("the server is not running");
        wait_until("the server has stopped", || postmaster.try_wait().unwrap().is_some());
        self.reap_postmaster();
    }

    /// Nothing logs the postmaster's own death by a signal, so this adds it to the log.
    fn reap_postmaster(&mut self) {
        let Some(mut postmaster) = self.postmaster.take() else { return };
        let pid = postmaster.id() as i32;
        if let Some(signal) = postmaster.wait().unwrap().signal()
            && !was_sent(pid, signal)
        {
            let mut log = File::options().append(true).open(self.log_path()).unwrap();
            writeln!(log, "postmaster (PID {pid}) was terminated by signal {signal}").unwrap();
        }
    }

    pub fn restart(&mut self, mode: Shutdown) {
        self.stop(mode);
        self.start();
    }

    /// Kills one server process with SIGKILL, and waits until the server has recovered.
    pub fn crash(&self, pid: i32) {
        let starts = || self.log().matches("all server processes terminated").count();
        let before = starts();
        signal(pid, Signal::SIGKILL);
        wait_until("the server has noticed the crash", || starts() > before);
        wait_until("the server has recovered", || self.try_connect("postgres", "postgres").is_ok());
        self.wait_for_worker();
    }

    pub fn postmaster_pid(&self) -> i32 {
        self.postmaster.as_ref().expect("the server is not running").id() as i32
    }

    /// The process whose `backend_type` in pg_stat_activity is given.
    pub fn pid_of(&self, backend_type: &str) -> i32 {
        self.value(&format!(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'"
        ))
    }

    pub fn major(&self) -> u32 {
        fs::read_to_string(self.data_dir().join("PG_VERSION")).unwrap().trim().parse().unwrap()
    }

    fn log_path(&self) -> PathBuf {
        self.home().join("server.log")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// A client program such as pgbench or pg_dump, pointed at this cluster.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.installation.client_command(program);
        self.point(&mut command);
        command
    }

    /// Points any libpq program at this cluster.
    pub fn point<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        isolate(command)
            .env("PGHOST", self.home())
            .env("PGUSER", "postgres")
            .env("PGDATABASE", "postgres")
    }

    pub fn conninfo(&self) -> String {
        format!("host={} user=postgres dbname=postgres", self.home().display())
    }

    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_to("postgres")
    }

    #[track_caller]
    pub fn connect_to(&self, database: &str) -> Session {
        self.try_connect(database, "postgres").expect("could not connect")
    }

    pub fn try_connect(&self, database: &str, user: &str) -> Result<Session, postgres::Error> {
        Session::open(self.home(), database, user)
    }

    /// [`Session::run`] on a new connection.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.connect().run(sql);
    }

    /// [`Session::value`] on a new connection.
    #[track_caller]
    pub fn value<T: std::str::FromStr>(&self, sql: &str) -> T {
        self.connect().value(sql)
    }

    /// [`Session::wait_for`] on a new connection.
    #[track_caller]
    pub fn wait_for(&self, sql: &str) {
        self.connect().wait_for(sql);
    }

    /// A numeric column of `lazy_drop.stats`.
    #[track_caller]
    pub fn stat(&self, column: &str) -> i64 {
        self.value(&format!("SELECT {column} FROM lazy_drop.stats"))
    }

    /// Frees all that was dropped. Stock has done so already.
    #[track_caller]
    pub fn drain(&self) {
        if self.lazy {
            assert!(self.connect().holds("SELECT lazy_drop.drain('2 min')"), "drain timed out");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(postmaster) = &mut self.postmaster
            && let Ok(None) = postmaster.try_wait()
        {
            signal(postmaster.id() as i32, Signal::SIGQUIT);
        }
        self.reap_postmaster();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- end of {}\n{tail}", self.log_path().display());
        } else if self.lazy {
            // This covers the servers whose log nobody checks, such as standbys and the demo's.
            let unchecked = log.lines().skip(self.checked_log_lines.load(Ordering::Relaxed));
            let deaths: Vec<_> = unchecked.filter(|line| tells_of_stray_signal(line)).collect();
            assert!(deaths.is_empty(), "the log holds: {deaths:#?}");
        }
    }
}
