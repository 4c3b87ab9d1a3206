//! The check that ends every cluster test: nothing was lost, and nothing was left behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use crate::process::tells_of_stray_signal;
use crate::{Cluster, Session, run};

/// What a test expects the checker to find, besides a clean cluster.
#[derive(Clone, Copy, Default)]
pub struct Tolerate<'a> {
    /// After a crash or in a backup: empty first segments of dropped storage.
    pub empty_files: bool,
    /// Relation paths of a transaction that a crash cut off, which stock leaves as well.
    pub orphans: &'a [String],
    /// Parts of the warnings that the test provokes.
    pub warnings: &'a [&'a str],
}

impl Tolerate<'_> {
    pub const CRASH: Self = Self { empty_files: true, orphans: &[], warnings: &[] };

    pub fn warnings<'a>(warnings: &'a [&'a str]) -> Tolerate<'a> {
        Tolerate { warnings, ..Tolerate::default() }
    }
}

/// A file of a relation: any fork, any segment.
struct RelationFile {
    /// As `pg_relation_filepath` gives it.
    relation: String,
    path: PathBuf,
    bytes: u64,
}

impl RelationFile {
    /// What a drop leaves until the next checkpoint.
    fn is_empty_first_segment(&self) -> bool {
        self.bytes == 0 && self.path.ends_with(&self.relation)
    }
}

impl Cluster {
    #[track_caller]
    pub fn check(&self) {
        self.check_with(Tolerate::default());
    }

    /// Checks a running primary. To check a standby, promote it.
    #[track_caller]
    pub fn check_with(&self, tolerate: Tolerate) {
        self.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache SCHEMA public");
        if self.lazy {
            self.run("CREATE EXTENSION IF NOT EXISTS lazy_drop");
            self.drain();
            assert_eq!(self.stat("graves_waiting + bytes_waiting"), 0, "graves are left");
        }
        // Buffers come first: a checkpoint would fail on a dirty one, and hide what it was.
        let live = self.live_relations();
        let known =
            |relation: &String| live.contains(relation) || tolerate.orphans.contains(relation);
        let stale: Vec<_> = self.cached_relations().into_iter().filter(|r| !known(r)).collect();
        assert!(stale.is_empty(), "buffers belong to dropped storage: {stale:?}");

        self.connect().run_each(&["CHECKPOINT", "CHECKPOINT"]);
        assert_eq!(self.graveyard_files(), [] as [PathBuf; 0], "the graveyard holds files");
        let missing: Vec<_> = live.iter().filter(|r| !self.data_dir().join(r).exists()).collect();
        assert!(missing.is_empty(), "relations lack their files: {missing:?}");
        let leaked: Vec<_> = (self.relation_files().into_iter())
            .filter(|file| !known(&file.relation))
            .filter(|file| !(tolerate.empty_files && file.is_empty_first_segment()))
            .map(|file| (file.path, file.bytes))
            .collect();
        assert!(leaked.is_empty(), "files lack a relation: {leaked:?}");

        // The templates are left out: tests do not write them, and they double the time.
        run(self.client("pg_amcheck").args(["--all", "--install-missing", "-D", "template?"]));
        self.check_log(tolerate.warnings);
    }

    /// Fails on each alarming line that holds none of the `expected` texts. A death by a signal is
    /// alarming unless the test sent that signal to that process.
    #[track_caller]
    pub fn check_log(&self, expected: &[&str]) {
        let log = self.log();
        let alarms: Vec<_> = (log.lines())
            .filter(|line| {
                let words = ["PANIC:", "TRAP:", "WARNING:"];
                words.iter().any(|word| line.contains(word))
                    || tells_of_stray_signal(line)
                    || line.contains("lazy_drop worker ERROR:")
                    || line.contains("checkpointer ERROR:")
            })
            .filter(|line| !expected.iter().any(|text| line.contains(text)))
            .collect();
        assert!(alarms.is_empty(), "the log holds: {alarms:#?}");
        self.checked_log_lines.store(log.lines().count(), Ordering::Relaxed);
    }

    /// The files that lazy_drop has renamed and not yet freed.
    pub fn graveyard_files(&self) -> Vec<PathBuf> {
        let files = self.tablespace_dirs().into_iter().flat_map(|dir| list(&dir.join("pgsql_tmp")));
        files.filter(|path| name(path).contains("lazy_drop")).collect()
    }

    /// The size of all files of the relation at `pg_relation_filepath` `relation`.
    pub fn bytes_of(&self, relation: &str) -> u64 {
        let files = self.relation_files();
        files.iter().filter(|file| file.relation == relation).map(|file| file.bytes).sum()
    }

    /// The relations that have more than an empty first segment, yet are in no catalog.
    pub fn orphans(&self) -> BTreeSet<String> {
        let live = self.live_relations();
        let files = self.relation_files().into_iter();
        files
            .filter(|file| !file.is_empty_first_segment() && !live.contains(&file.relation))
            .map(|file| file.relation)
            .collect()
    }

    fn tablespace_dirs(&self) -> Vec<PathBuf> {
        let links = list(&self.data_dir().join("pg_tblspc"));
        let version = format!("PG_{}_", self.major());
        let others =
            links.iter().flat_map(|link| list(link)).filter(|dir| name(dir).starts_with(&version));
        others.chain([self.data_dir().join("base")]).collect()
    }

    fn relation_files(&self) -> Vec<RelationFile> {
        let databases = self.tablespace_dirs().into_iter().flat_map(|dir| list(&dir));
        (databases
            .filter(|dir| !name(dir).starts_with("pgsql_tmp"))
            .chain([self.data_dir().join("global")]))
        .flat_map(|dir| list(&dir))
        .filter_map(|path| {
            let number = name(&path).split(['.', '_']).next()?.parse::<u32>().ok()?;
            let relation = path.with_file_name(number.to_string());
            let relation = relation.strip_prefix(self.data_dir()).unwrap().display().to_string();
            Some(RelationFile { relation, bytes: path.metadata().ok()?.len(), path })
        })
        .collect()
    }

    fn live_relations(&self) -> BTreeSet<String> {
        let paths = |mut session: Session| {
            session.run(
                "SELECT path FROM pg_class, pg_relation_filepath(oid) path
                 WHERE path IS NOT NULL AND relpersistence <> 't'",
            )
        };
        let mut admin = self.connect();
        let databases = admin.run("SELECT datname FROM pg_database WHERE datallowconn");
        let mut live: BTreeSet<_> =
            databases.iter().flat_map(|d| paths(self.connect_to(d))).collect();
        // Nobody can connect to template0, and so nobody has dropped anything there.
        let closed: u32 = admin.value("SELECT oid FROM pg_database WHERE datname = 'template0'");
        let files = self.relation_files().into_iter().map(|file| file.relation);
        live.extend(files.filter(|relation| relation.starts_with(&format!("base/{closed}/"))));
        live
    }

    fn cached_relations(&self) -> Vec<String> {
        let dirs = self.tablespace_dirs();
        let version = name(&dirs[0]);
        self.connect().run(&format!(
            "SELECT DISTINCT CASE reltablespace
                 WHEN 1664 THEN 'global'
                 WHEN 1663 THEN 'base/' || reldatabase
                 ELSE concat_ws('/', 'pg_tblspc', reltablespace, '{version}', reldatabase)
             END || '/' || relfilenode
             FROM public.pg_buffercache WHERE relfilenode IS NOT NULL"
        ))
    }
}

/// The entries of a folder, which may be missing.
fn list(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}
