//! Files that are damaged, short or foreign, and the format's released sample.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::*;

fn damage(random: &mut Rng, bytes: &[u8], other: &[u8]) -> Vec<u8> {
    let (mut damaged, at) = (bytes.to_vec(), random.usize(..bytes.len()));
    match random.u8(..6) {
        0 => damaged.truncate(at),
        1 => damaged = other.to_vec(),
        2 => damaged[at..].iter_mut().take(200).for_each(|byte| *byte = random.u8(..)),
        // A page's header and line pointers, and its last row.
        3 => damaged[(at & !8191) + random.usize(..32.min(bytes.len()))] ^= 1 << random.u8(..8),
        4 => {
            damaged[((at | 8191) - random.usize(..520)).min(bytes.len() - 1)] ^= 1 << random.u8(..8)
        }
        _ => damaged[at] ^= 1 << random.u8(..8),
    }
    damaged
}

#[test]
fn random_damage_is_refused_within_bounds_of_time_and_memory() {
    let db = cluster().set("statement_timeout", "60s").start();
    let (mut session, mut random) = (db.connect(), Rng::with_seed(0));
    let (id, rows) = keep_rich(&mut session, "t");
    assert_restores(&mut session, id, &rows);
    let pid = session.pid().to_string();
    harness::run(db.installation.server_command("/usr/bin/prlimit").args([
        "--pid",
        &pid,
        "--data=300000000",
    ]));
    let files: Vec<_> =
        kept_files(&db).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert_eq!(files.len(), 3);
    for round in 0..300 {
        let [(bytes, path), (other, _)] = [(); 2].map(|()| random.choice(&files).unwrap());
        let damaged = damage(&mut random, bytes, other);
        if damaged != *bytes {
            fs::write(path, damaged).unwrap();
            if let Err(error) = session.try_run(&restore_sql(id)) {
                assert!(
                    error.message.starts_with("cannot restore kept table"),
                    "round {round}: {error:?}"
                );
            } else {
                // Damage to the definitions alone costs the undo, but not the rows.
                assert_eq!(digest(&mut session, "restored"), rows, "round {round}");
                session.run("SET LOCAL lazy_drop.keep_for = 0; DROP TABLE restored");
                let undo = "SELECT lazy_drop.undo(xid) FROM lazy_drop.kept";
                assert_eq!(session.error(undo).code, "XX001", "round {round}");
            }
            assert_eq!(session.run("SELECT id FROM lazy_drop.kept"), [id.to_string()]);
            fs::write(path, bytes).unwrap();
        }
    }
    assert_restores(&mut session, id, &rows);
    fs::remove_file(&files[0].1).unwrap();
    assert_eq!(session.error(&restore_sql(id)).code, "XX001");
    db.check();
}

/// Puts a new number in the place of a field of the description, and mends its checksum.
fn set_field(description: &str, field: &str, value: &str) -> String {
    let set = |line: &str| {
        let (before, after) = line.get(9..)?.split_once(&format!("\"{field}\":"))?;
        let json = format!(
            "{before}\"{field}\":{value}{}",
            after.trim_start_matches(|c: char| c.is_ascii_digit())
        );
        Some(format!("{:08x} {json}", crc32fast::hash(json.as_bytes())))
    };
    description.lines().map(|line| set(line).unwrap_or(line.into()) + "\n").collect()
}

#[test]
fn a_description_that_asks_for_all_memory_gets_an_error() {
    let db = cluster().start();
    let path = adopt_sample(&db, 1);
    let whole = fs::read_to_string(&path).unwrap();
    let lines: Vec<_> = whole.lines().collect();
    for (before, flood) in [
        ("[16428,", r#"[1,""],"#.repeat(1_400_000)),
        ("23,98,", "0,".repeat(5_000_000)),
        ("public", "\\n".repeat(5_000_000)),
        ("\"owner\"", format!("\"other\":{}{},", "[".repeat(5_000_000), "]".repeat(5_000_000))),
    ] {
        let json = lines[1][9..].replacen(before, &(flood + before), 1);
        let checksum = crc32fast::hash(json.as_bytes());
        fs::write(&path, format!("{}\n{checksum:08x} {json}\n{}\n", lines[0], lines[2])).unwrap();
        let mut session = db.connect();
        harness::limit_memory(session.pid(), 20 * MB);
        assert_eq!(session.run("SELECT count(*) FROM lazy_drop.kept"), ["2"]);
        let error = session.error(&restore_sql(1));
        assert!(error.message.ends_with("out of memory") || error.code == "XX001", "{error:?}");
    }
    db.check();
}

/// Puts table `id` of `crates/kept/tests/sample` among the kept ones, and returns its description's path.
/// Never change a sample: add another.
fn adopt_sample(db: &Cluster, id: u64) -> PathBuf {
    let mut session = db.connect();
    let (own, _) = keep_rich(&mut session, "own");
    wait_until_published(db);
    let model = kept_folder(db).join(format!("5.{own}.table"));
    let cluster_id: String = session.value("SELECT system_identifier FROM pg_control_system()");
    let copy = |name: &Path| {
        let path = kept_folder(db).join(name.file_name().unwrap());
        harness::run(std::process::Command::new("cp").arg("-a").arg(&model).arg(&path));
        fs::write(&path, fs::read(name).unwrap()).unwrap();
        path
    };
    let sample = repository().join("crates/kept/tests/sample");
    let [description, ..] =
        ["table", "heap.0", "toast.0"].map(|suffix| copy(&sample.join(format!("5.{id}.{suffix}"))));
    // It is a foreign file until it is given this cluster's identity.
    assert!(session.error(&restore_sql(id)).message.ends_with("in another cluster"));
    let text =
        set_field(&fs::read_to_string(&description).unwrap(), "system_identifier", &cluster_id);
    fs::write(&description, set_field(&text, "lsn", "1")).unwrap();
    description
}

/// It was kept by 0.3.0 on PostgreSQL 15.
#[test]
fn the_sample_of_format_2_is_restored() {
    let db = cluster().start();
    adopt_sample(&db, 2);
    let mut session = db.connect();
    session.run(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE COLLATION own FROM \"C\";
         CREATE DOMAIN price AS numeric(6, 2) CHECK (VALUE > 0);
         SELECT lazy_drop.restore(2, 'restored', '{pair,spans}')",
    );
    let read =
        "SELECT id, name = 'ANN', prices, moods, length(body), pg_collation_for(body), late, added
                FROM restored ORDER BY id";
    assert_eq!(
        session.run(read),
        [
            "1|t|{1.50,NULL}|{ok,sad}|7|own|10|old",
            "2|||{}|6400|own|20|old",
            "4|f||{NULL}|50000|own||new"
        ]
    );
    db.check();
}

/// It was kept by 0.2.0 on PostgreSQL 15.
#[test]
fn the_sample_of_format_1_is_restored() {
    let db = cluster().start();
    let description = adopt_sample(&db, 1);
    let mut session = db.connect();
    session.run(&restore_sql(1));
    assert_eq!(
        session.run("SELECT id, price, mood, md5(body), added FROM restored ORDER BY id"),
        [
            "1|1.50|ok|7ac66c0f148de9519b8bd264312c4d64|old".to_owned(),
            format!(
                "2||sad|{}|old",
                session.value::<String>(
                    "SELECT md5(string_agg(md5(n::text), '')) FROM generate_series(1, 200) n"
                )
            ),
            format!("4|4.00||{}|new", session.value::<String>("SELECT md5(repeat('z', 50000))")),
        ]
    );
    let text = fs::read_to_string(&description).unwrap();
    fs::write(&description, text.replace("format 1", "format 3")).unwrap();
    assert!(session.error(&restore_sql(1)).message.ends_with("needs a newer lazy_drop"));
    db.check();
}

#[test]
fn a_description_of_a_later_version_outlives_a_start_for_a_week() {
    let mut db = cluster().start();
    let [(recent, _), (old, _)] = ["recent", "old"].map(|name| keep_rich(&mut db.connect(), name));
    wait_until_published(&db);
    db.stop(harness::Shutdown::Fast);
    for (id, days) in [(recent, 6), (old, 8)] {
        let path = kept_folder(&db).join(format!("5.{id}.table"));
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("format 2", "format 3"))
            .unwrap();
        let written = SystemTime::now() - Duration::from_hours(days * 24);
        fs::File::open(path).unwrap().set_modified(written).unwrap();
    }
    db.start();
    db.wait_for("SELECT count(*) > 0 FROM lazy_drop.history WHERE cause = 'expiry'");
    assert_eq!(db.connect().run("SELECT id FROM lazy_drop.kept"), [recent.to_string()]);
    assert_eq!(kept_files(&db).len(), 3);
    db.check();
}
