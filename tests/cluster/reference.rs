//! The reference and the version numbers, against the catalog.

use harness::Cluster;

use crate::support::repository;

fn read(file: &str) -> String {
    std::fs::read_to_string(repository().join(file)).unwrap()
}

/// The first `columns` cells of each row of the table under a heading, without their backticks.
fn table_under(heading: &str, columns: usize) -> Vec<String> {
    let reference = read("docs/reference.md");
    let (_, section) = reference.split_once(&format!("# {heading}\n")).expect(heading);
    let rows = section
        .lines()
        .skip_while(|line| !line.starts_with('|'))
        .take_while(|line| line.starts_with('|'));
    let cells = |row: &str| {
        row.split('|')
            .skip(1)
            .take(columns)
            .map(|cell| cell.trim().replace('`', ""))
            .collect::<Vec<_>>()
            .join("|")
    };
    rows.skip(2).map(cells).collect()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[test]
fn the_reference_has_every_setting_column_and_function() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    let settings = "SELECT substr(name, 11), current_setting(name),
                           CASE context WHEN 'sighup' THEN 'reload' WHEN 'postmaster' THEN 'restart' ELSE context END
                    FROM pg_settings WHERE name LIKE 'lazy_drop.%'";
    assert_eq!(sorted(table_under("Settings", 3)), sorted(session.run(settings)));

    for view in session.run("SELECT viewname FROM pg_views WHERE schemaname = 'lazy_drop'") {
        let columns = format!(
            "SELECT attname, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = 'lazy_drop.{view}'::regclass ORDER BY attnum"
        );
        assert_eq!(table_under(&format!("View `{view}`"), 2), session.run(&columns));
    }

    let functions =
        "SELECT format('%s(%s)', proname, oidvectortypes(proargtypes)), prorettype::regtype
                     FROM pg_proc WHERE pronamespace = 'lazy_drop'::regnamespace";
    assert_eq!(sorted(table_under("Functions", 2)), sorted(session.run(functions)));
    db.check();
}

#[test]
fn there_is_one_version_and_every_older_one_leads_to_it() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    let version: String =
        session.value("SELECT extversion FROM pg_extension WHERE extname = 'lazy_drop'");
    assert!(read("lazy_drop.control").contains(&format!("default_version = '{version}'")));
    assert!(
        read("Cargo.toml")
            .starts_with(&format!("[package]\nname = \"lazy_drop\"\nversion = \"{version}\"\n"))
    );
    let meta: serde_json::Value = serde_json::from_str(&read("META.json")).unwrap();
    let provided = &meta["provides"]["lazy_drop"];
    assert_eq!([&meta["version"], &provided["version"]], [&version; 2].map(String::as_str));
    assert!(repository().join(provided["file"].as_str().unwrap()).exists());

    for old in
        session.run("SELECT version FROM pg_available_extension_versions WHERE name = 'lazy_drop'")
    {
        session
            .run(&format!("DROP EXTENSION lazy_drop; CREATE EXTENSION lazy_drop VERSION '{old}'"));
        // The new library serves the old objects until the update is run.
        let views = "SELECT count(*) FROM lazy_drop.stats LEFT JOIN lazy_drop.graveyard ON false";
        assert_eq!(
            session.run(&format!("{views}; ALTER EXTENSION lazy_drop UPDATE; {views}")),
            ["1", "1"]
        );
    }
    db.check();
}
