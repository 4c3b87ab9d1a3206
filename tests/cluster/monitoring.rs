//! What an operator sees: the views, the log, pg_stat_activity and Prometheus.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use harness::{Cluster, Tolerate, wait_until};
use serde_json::Value;

use crate::support::*;

#[test]
fn log_drops_says_whether_a_drop_went_lazy_and_why_not() {
    let db = Cluster::lazy().set("lazy_drop.max_graves", 1).start();
    pause(&db);
    let mut session = db.connect();
    session.run("CREATE SEQUENCE quiet; DROP SEQUENCE quiet");
    db.drain();
    session.run("SET lazy_drop.log_drops = on");
    let drop = r#"CREATE TABLE "100%s" AS SELECT 1; DROP TABLE "100%s""#;
    session.run_each(&[drop, drop, "SET lazy_drop.defer_drops = off", drop]);
    let log = db.log();
    let verdicts: Vec<_> = log
        .lines()
        .filter_map(|line| line.split_once("LOG:  lazy_drop: "))
        .map(|(_, rest)| rest)
        .collect();
    assert_eq!(
        verdicts,
        [
            "1 relation, 8192 bytes, deferred",
            "1 relation, 8192 bytes, not deferred because the graveyard is full",
            "1 relation, 8192 bytes, not deferred because lazy_drop.defer_drops is off",
        ]
    );
    assert_eq!(log.matches(r#"DETAIL:  DROP TABLE public."100%s" in base/5/"#).count(), 3);
    db.check_with(Tolerate::warnings(&["the graveyard is full"]));
}

#[test]
fn a_large_round_is_logged() {
    let db = Cluster::lazy().set("lazy_drop.min_free_space", 0).start();
    create_and_drop(&mut db.connect(), "small", 1);
    db.drain();
    let path = db.data_dir().join(create(&mut db.connect(), "large", 1));
    std::fs::File::options().write(true).open(path).unwrap().set_len(1024 * MB).unwrap();
    db.run("DROP TABLE large");
    db.drain();
    db.wait_for_log("lazy_drop round complete: graves=1 ");
    assert_eq!(db.log().matches("round complete").count(), 1);
    db.check();
}

#[test]
fn the_worker_shows_its_phase_and_its_waits() {
    let db = crawling(Cluster::lazy()).start();
    let shows = |query: &str, wait_event: &str| {
        let wait_event = if db.major() < 17 { "Extension" } else { wait_event };
        db.wait_for(&format!(
            "SELECT query = '{query}' AND wait_event = '{wait_event}'
             FROM pg_stat_activity WHERE backend_type = 'lazy_drop worker'"
        ));
    };
    shows("idle", "LazyDropIdle");
    create_and_drop(&mut db.connect(), "t", 2);
    shows("shrinking", "LazyDropShrinkPause");
    stall_sweeps(&db);
    create_and_drop(&mut db.connect(), "t", 2);
    shows("sweeping", "LazyDropBatchPause");
    pause(&db);
    shows("paused", "LazyDropPaused");
    db.drain();
    shows("idle", "LazyDropIdle");
    db.check();
}

#[test]
fn any_name_shows_in_any_encoding() {
    let db = Cluster::lazy().start();
    let long = "n".repeat(63);
    for (database, encoding) in [("latin", "LATIN1"), ("raw", "SQL_ASCII")] {
        db.run(&format!("CREATE DATABASE {database} ENCODING {encoding} TEMPLATE template0"));
    }
    db.connect_to("latin").run("CREATE EXTENSION lazy_drop");
    pause(&db);
    let drop = |name: &str| format!(r#"CREATE TABLE "{name}" (); DROP TABLE "{name}""#);
    db.connect().run_each(&[&drop(&long), &drop(r#"it's ""x"""#), &drop("表é")]);
    db.connect_to("latin").run(&drop("café"));
    db.connect_to("raw").run(r#"DO $$ BEGIN EXECUTE format('CREATE TABLE %1$I (); DROP TABLE %1$I', E'bad\xff'); END $$"#);

    let names = "SELECT relation FROM lazy_drop.graveyard ORDER BY dropped_at";
    assert_eq!(db.connect().run(names), [&long, r#"it's "x""#, "表é", "café", r"bad\xff"]);
    assert_eq!(db.connect_to("latin").run(names)[2..], [r"\xe8\xa1\xa8\xc3\xa9", "café", "badÿ"]);
    db.check();
}

/// A program from Debian's packages that serves HTTP on a loopback port, until it is dropped.
struct Service {
    child: Child,
    address: String,
}

impl Service {
    fn start(program: &str, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command =
            Command::new(PathBuf::from(std::env::var("LAZY_DROP_TOOLS").unwrap()).join(program));
        configure(&mut command)
            .arg(format!("--web.listen-address={address}"))
            .stderr(Stdio::null());
        Self { child: command.spawn().unwrap(), address }
    }

    fn get(&self, path: &str) -> String {
        let output = Command::new("curl")
            .args(["-sf", "--noproxy", "*", &format!("http://{}{path}", self.address)])
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn debian_prometheus_raises_the_alerts_from_a_live_cluster() {
    let db = Cluster::lazy().set("lazy_drop.max_graves", 1).start();
    db.run("CREATE ROLE exporter LOGIN IN ROLE pg_monitor");
    let exporter = Service::start("prometheus-postgres-exporter", |command| {
        let source =
            format!("host={} user=exporter dbname=postgres sslmode=disable", db.home().display());
        let queries = repository().join("monitoring/queries.yaml");
        db.point(command).env("DATA_SOURCE_NAME", source).arg("--extend.query-path").arg(queries)
    });
    wait_until("the exporter serves", || exporter.get("/metrics").contains("lazy_drop_worker_up"));

    let rules = repository().join("monitoring/alerts.yaml");
    let (metrics, text) = (exporter.get("/metrics"), std::fs::read_to_string(&rules).unwrap());
    let expressions = text.lines().filter(|line| line.contains("expr:"));
    for word in expressions.flat_map(|line| line.split(|c: char| c != '_' && !c.is_alphanumeric()))
    {
        assert!(
            !word.starts_with("lazy_drop_") || metrics.contains(&format!("\n{word}{{")),
            "no metric {word}"
        );
    }

    let config = db.home().join("prometheus.json");
    let settings = serde_json::json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": [rules],
        "scrape_configs": [{ "job_name": "postgres", "static_configs": [{ "targets": [exporter.address] }] }],
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    let prometheus = Service::start("prometheus", |command| {
        command
            .arg("--config.file")
            .arg(&config)
            .arg("--storage.tsdb.path")
            .arg(db.home().join("tsdb"))
    });
    let alerts = || {
        let reply: Value =
            serde_json::from_str(&prometheus.get("/api/v1/alerts")).unwrap_or_default();
        let alerts = reply["data"]["alerts"].as_array().cloned().unwrap_or_default();
        let mut names: Vec<_> = alerts
            .iter()
            .map(|alert| alert["labels"]["alertname"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    };
    wait_until("Prometheus has scraped", || {
        prometheus.get("/api/v1/query?query=lazy_drop_paused").contains("value")
    });
    assert_eq!(alerts(), [""; 0]);

    pause(&db);
    db.connect().run_each(&["CREATE SEQUENCE s; DROP SEQUENCE s"; 2]);
    wait_until("the alerts are raised", || {
        alerts() == ["LazyDropFallingBack", "LazyDropGraveyardFilling", "LazyDropLeftPaused"]
    });
    db.check_with(Tolerate::warnings(&["the graveyard is full"]));
}

/// Each alert, with samples a minute apart in which it must fire, and samples in which it must not.
#[test]
fn debian_promtool_fires_each_alert_for_its_own_cause_alone() {
    let (up, rising, flat) = ("1+0x70", "0+1x70", "0+0x70");
    let cases = [
        ("NoWorker", "worker_up", flat, up),
        ("WorkerStalled", "stalled", up, flat),
        ("FallingBack", r#"fallbacks_total{reason="quota"}"#, rising, up),
        ("GraveyardFilling", "graves_waiting", "90+0x70", "70+0x70"),
        ("Outpaced", "outpaced", up, flat),
        ("LeftPaused", "paused", up, flat),
        ("Errors", "errors_total", rising, up),
        ("CheckpointReleased", "checkpoints_released_total", rising, up),
        ("NoRoom", r#"volume_no_room{tablespace="space"}"#, up, flat),
        ("KeptTableLost", "kept_tables_lost_total", rising, up),
        ("LockStarved", "lock_retries_total", rising, up),
    ];
    let rules = repository().join("monitoring/alerts.yaml");
    assert_eq!(std::fs::read_to_string(&rules).unwrap().matches("- alert:").count(), cases.len());
    let test = |firing: &str| {
        let own = cases
            .map(|(alert, metric, bad, good)| (metric, if alert == firing { bad } else { good }));
        let others = [
            ("enabled", up),
            ("max_graves", "100+0x70"),
            (r#"volume_kept_bytes{tablespace="space"}"#, "9e12+0x70"),
        ];
        let series = own.into_iter().chain(others);
        serde_json::json!({
            "interval": "1m",
            "input_series": Vec::from_iter(series.map(|(name, values)| serde_json::json!({ "series": format!("lazy_drop_{name}"), "values": values }))),
            "promql_expr_test": [{
                "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
                "eval_time": "65m",
                "exp_samples": [{ "labels": format!(r#"{{alertname="LazyDrop{firing}"}}"#), "value": 1 }],
            }],
        })
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let tests =
        serde_json::json!({ "rule_files": [rules], "tests": cases.map(|(alert, ..)| test(alert)) });
    std::fs::write(&file, tests.to_string()).unwrap();
    let tools = harness::Installation::from_env("LAZY_DROP_TOOLS");
    harness::run(tools.client_command("promtool").args(["test", "rules"]).arg(file.path()));
}

#[test]
fn truncate_names_the_graves_of_a_table_its_index_and_its_toast() {
    let db = Cluster::lazy().start();
    db.run("CREATE TABLE t (id int PRIMARY KEY, pad text)");
    let mut session = db.connect();
    let relations = session.run(
        "SELECT relname FROM pg_class
         WHERE relname IN ('t', 't_pkey') OR relname ~ ('^pg_toast_' || 't'::regclass::oid) ORDER BY 1",
    );
    pause(&db);
    session.run("TRUNCATE t");
    let graves = "SELECT relation COLLATE \"C\" FROM lazy_drop.graveyard ORDER BY 1";
    assert_eq!((relations.len(), session.run(graves)), (4, relations));
    db.check();
}
