//! Base backups and streaming standbys.

use std::fs::File;

use crate::installation::give_to_server_user;
use crate::{Builder, Cluster, run};

impl Builder {
    /// A stopped cluster made by pg_basebackup, with this builder's settings on top. `args` go to
    /// pg_basebackup.
    pub fn backup_of(self, source: &Cluster, args: &[&str]) -> Cluster {
        let cluster = self.empty();
        run(cluster
            .installation
            .server_command("pg_basebackup")
            .args(["--no-sync", "--checkpoint=fast", "--dbname", &source.conninfo()])
            .args(args)
            .arg("--pgdata")
            .arg(cluster.data_dir()));
        self.configure(&cluster);
        cluster
    }

    /// A running hot standby. It can use the extension if the primary has created it.
    pub fn standby_of(self, primary: &Cluster) -> Cluster {
        // It has no slot, so a checkpoint on the primary could remove WAL that it has yet to receive.
        if primary.value::<String>("SHOW wal_keep_size") == "0" {
            primary.reload("wal_keep_size", "256MB");
        }
        let mut standby = self.backup_of(primary, &[]);
        standby.follow(primary);
        standby.start();
        standby
    }
}

impl Cluster {
    /// Makes this stopped cluster a standby of `primary`.
    pub fn follow(&self, primary: &Cluster) {
        self.configure("primary_conninfo", primary.conninfo());
        self.configure("wal_retrieve_retry_interval", "100ms");
        self.create_signal_file("standby.signal");
    }

    pub fn create_signal_file(&self, name: &str) {
        let path = self.data_dir().join(name);
        File::create(&path).unwrap();
        give_to_server_user(&path);
    }

    /// Waits until this standby has replayed all that `primary` has logged.
    #[track_caller]
    pub fn catch_up(&self, primary: &Cluster) {
        // A synchronous commit that wrote WAL flushes whatever came before it.
        let mut session = primary.connect();
        session.run("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, '', '')");
        let lsn: String = session.value("SELECT pg_current_wal_flush_lsn()");
        self.wait_for(&format!("SELECT pg_last_wal_replay_lsn() >= '{lsn}'"));
    }

    pub fn promote(&self) {
        assert!(self.connect().holds("SELECT pg_promote()"));
    }
}
