//! The `thousand` workload on MariaDB, whose InnoDB leaves a dropped table's pages in its pool and
//! discards them when it next meets them. Compare how the times grow, not the times.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use harness::{run, wait_until};
use tempfile::TempDir;

use super::many_tables::THOUSAND_CASE;
use crate::lab::{GB, Lab};
use crate::load;
use crate::results::Side;

struct MariaDb {
    server: Child,
    dir: TempDir,
}

fn option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), "=".as_ref(), path.as_os_str()].into_iter().collect()
}

impl MariaDb {
    fn start(parent: &Path, pool: u64) -> Self {
        let dir = tempfile::tempdir_in(parent).unwrap();
        let user = format!("--user={}", run(Command::new("id").arg("-un")).trim());
        let common =
            ["--no-defaults".into(), user.into(), option("--datadir", &dir.path().join("data"))];
        run(Command::new("mariadb-install-db").args(&common));
        let server = (Command::new("/usr/sbin/mariadbd").args(&common))
            .arg(option("--socket", &dir.path().join("socket")))
            .args(["--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=2G"])
            .args(["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0"])
            .arg("--debug-no-sync")
            .arg(format!("--innodb-buffer-pool-size={pool}M"))
            .stderr(Stdio::null())
            .spawn()
            .expect("could not run mariadbd");
        let db = Self { server, dir };
        wait_until("MariaDB has started", || {
            db.client().arg("--execute=DO 1").output().unwrap().status.success()
        });
        db
    }

    fn client(&self) -> Command {
        let mut client = Command::new("mariadb");
        client.args(["--no-defaults", "--skip-column-names", "--database=test"]);
        client.arg(option("--socket", &self.dir.path().join("socket")));
        client
    }

    fn run(&self, sql: &str) -> String {
        let script = self.dir.path().join("script.sql");
        std::fs::write(&script, sql).unwrap();
        run(self.client().stdin(File::open(script).unwrap()))
    }

    /// Adds a pool's worth of rows, two to a page of 16 kB, and waits until they are written.
    fn fill_pool(&self, megabytes: u64) {
        self.run("CREATE TABLE filler (id int AUTO_INCREMENT PRIMARY KEY, pad varbinary(7500))");
        let insert = "INSERT INTO filler (pad) SELECT repeat('x', 7500) FROM seq_1_to_4096;\n";
        self.run(&insert.repeat(megabytes.div_ceil(32) as usize));
        self.run("FLUSH TABLES filler FOR EXPORT; UNLOCK TABLES");
    }
}

impl Drop for MariaDb {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

pub fn thousand(lab: &mut Lab) {
    let count = lab.scale(1000, 50);
    let for_each =
        |sql: &str| (0..count).map(|n| sql.replace('#', &n.to_string())).collect::<String>();
    for pool in lab.sizes(&[GB, 4 * GB, 16 * GB]) {
        // InnoDB cannot be given empty pages, so the pool's contents need a disk.
        let db = MariaDb::start(&lab.options.places.disk, pool);
        db.fill_pool(pool);
        for _ in 0..lab.few_rounds() {
            db.run(&for_each("CREATE TABLE t# AS SELECT 1 AS id;\n"));
            let time = load::milliseconds(|| db.run(&for_each("DROP TABLE t#;\n")));
            lab.results.record(THOUSAND_CASE, pool, Side::Other, time);
        }
    }
}
