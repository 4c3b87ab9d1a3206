//! A client that changes one table at random, and knows which rows it must hold.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use harness::{Answer, Session, SqlError};

/// The ids of a table's rows in ascending order, or None if there is no such table.
type Model = Option<Vec<u32>>;

/// Statements that are sent one by one, and that change the table in one transaction, if at all.
struct Step {
    name: &'static str,
    statements: Vec<String>,
    after: Model,
}

pub struct Client {
    table: String,
    random: Rng,
    /// No id is used twice, so rows that come back from dropped storage are noticed.
    next_id: u32,
    rows: Model,
    /// What the table holds instead if a step whose answer was lost has committed.
    in_doubt: Option<Model>,
    /// The rows at the last DROP TABLE, and the id of its transaction.
    dropped: Option<(Vec<u32>, u64)>,
    /// How often each kind of step has succeeded.
    pub completed: BTreeMap<&'static str, u32>,
}

fn table_of(client: usize) -> String {
    format!("t{client}")
}

/// Every column follows from the id. Each hundredth row has a value in TOAST.
const PAD: &str = "md5(id::text)";
const BODY: &str = "CASE WHEN id % 100 = 0 THEN repeat(md5(id::text), 200) END";

fn is_cancel(error: &SqlError) -> bool {
    error.code == "57014"
}

/// A lost connection, or the last message on one.
fn is_disconnect(error: &SqlError) -> bool {
    error.code.is_empty() || error.code.starts_with("57P")
}

/// Sends a statement that may be repeated, for as long as it is cancelled.
fn despite_cancels(session: &mut Session, sql: &str) -> Answer {
    loop {
        match session.try_run(sql) {
            Err(error) if is_cancel(&error) => {}
            answer => return answer,
        }
    }
}

impl Client {
    pub fn new(number: usize, random: Rng) -> Self {
        let (table, completed) = (table_of(number), BTreeMap::new());
        Self { table, random, next_id: 1, rows: None, in_doubt: None, dropped: None, completed }
    }

    /// Takes steps until it is told to stop or loses its connection.
    pub fn work(&mut self, mut session: Session, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            match self.take_step(&mut session) {
                Ok(()) => {}
                Err(error) if is_disconnect(&error) => return,
                Err(error) => panic!("{}: {error:?}", self.table),
            }
        }
    }

    fn take_step(&mut self, session: &mut Session) -> Result<(), Box<SqlError>> {
        let step = match self.rows.clone() {
            Some(rows) => self.change(rows),
            None => self.bring_back(session)?,
        };
        self.in_doubt = Some(step.after.clone());
        let answer = step.statements.iter().try_fold(Vec::new(), |_, sql| session.try_run(sql));
        match answer {
            Ok(answer) => {
                *self.completed.entry(step.name).or_default() += 1;
                self.in_doubt = None;
                let before = std::mem::replace(&mut self.rows, step.after);
                if step.name == "drop" {
                    self.dropped = Some((before.unwrap(), answer[0].parse().unwrap()));
                }
            }
            Err(error) if is_cancel(&error) || is_disconnect(&error) => {}
            // The kept table has expired or been given up since it was listed.
            Err(error) if ["restore", "undo"].contains(&step.name) && error.code == "42704" => {}
            // A reload has switched lazy_drop off during the DROP, and on again before its commit.
            Err(error) if step.name == "undo" && error.message.contains("were not recorded") => {}
            Err(error) => panic!("{:?}\nfailed: {error:?}", step.statements),
        }
        self.try_settle(session)
    }

    /// New rows: the statement that inserts them into `table`, and their ids.
    fn insert(&mut self, table: &str) -> (String, Vec<u32>) {
        let first = self.next_id;
        self.next_id += self.random.choice([1, 20, 20, 200, 300]).unwrap();
        let last = self.next_id - 1;
        let sql = format!(
            "INSERT INTO {table} SELECT id, {PAD}, {BODY} FROM generate_series({first}, {last}) id"
        );
        (sql, Vec::from_iter(first..=last))
    }

    /// One row fills a block, so that 200 make a file that is big enough to be shrunk.
    fn create_sql(&self) -> String {
        format!(
            "CREATE TABLE {0} (id int PRIMARY KEY, pad char(450), body text) WITH (fillfactor = 10);
             ALTER TABLE {0} ALTER body SET STORAGE EXTERNAL",
            self.table
        )
    }

    /// A step for a table that does not exist.
    fn bring_back(&mut self, session: &mut Session) -> Result<Step, Box<SqlError>> {
        let table = self.table.clone();
        if let Some((rows, xid)) = self.dropped.take() {
            let find = format!("SELECT id FROM lazy_drop.kept WHERE xid = '{xid}'");
            if let [id] = despite_cancels(session, &find)?.as_slice() {
                let (name, sql) = if self.random.bool() {
                    ("restore", format!("SELECT lazy_drop.restore({id}, '{table}')"))
                } else {
                    ("undo", format!("SELECT FROM lazy_drop.undo('{xid}')"))
                };
                return Ok(Step { name, statements: vec![sql], after: Some(rows) });
            }
        }
        let (insert, new) = self.insert(&table);
        let statements = vec![format!("{}; {insert}", self.create_sql())];
        Ok(Step { name: "create", statements, after: Some(new) })
    }

    /// A step for a table that holds `rows`.
    fn change(&mut self, rows: Vec<u32>) -> Step {
        let (table, create) = (self.table.clone(), self.create_sql());
        let (insert, new) = self.insert(&table);
        let step = |name, statements: &[&str], after: &[u32]| Step {
            name,
            statements: statements.iter().map(|sql| sql.to_string()).collect(),
            after: Some(after.to_vec()),
        };
        let reload = format!("TRUNCATE {table}; {insert}");
        match self.random.u8(..28) {
            0..4 => step("insert", &[&insert], &[rows, new].concat()),
            4..7 => step("truncate", &[&reload], &new),
            7 | 8 => step("repeated truncate", &[&format!("{reload}; {reload}")], &new),
            9 | 10 => step("replace", &[&format!("DROP TABLE {table}; {create}; {insert}")], &new),
            11 | 12 => step("rollback", &[&format!("BEGIN; {reload}; ROLLBACK")], &rows),
            13 => {
                let sql = format!("BEGIN; SAVEPOINT s; {reload}; ROLLBACK TO s; {insert}; COMMIT");
                step("savepoint", &[&sql], &[rows, new].concat())
            }
            14 | 15 => {
                let prepare = format!("BEGIN; {reload}; PREPARE TRANSACTION '{table}'");
                step("prepared", &[&prepare, &format!("COMMIT PREPARED '{table}'")], &new)
            }
            16..19 => {
                let left = &rows[..rows.len() / 3];
                let delete =
                    format!("DELETE FROM {table} WHERE id > {}", left.last().unwrap_or(&0));
                let vacuum = format!("VACUUM {table}");
                let (leave_tail, trim) = (
                    format!("VACUUM (TRUNCATE off) {table}"),
                    format!("SELECT lazy_drop.trim_table('{table}')"),
                );
                match self.random.u8(..3) {
                    0 => step("vacuum", &[&delete, &vacuum], left),
                    1 => step("trim", &[&delete, &leave_tail, &trim], left),
                    _ => step("delete", &[&delete], left),
                }
            }
            19 => step("rewrite", &[&format!("VACUUM FULL {table}")], &rows),
            20 => step(
                "alter",
                &[&format!(
                    "ALTER TABLE {table} ALTER id SET STATISTICS 10; REINDEX TABLE {table}"
                )],
                &rows,
            ),
            21..24 => {
                // Rows that the last commit failed to delete would be copied a second time.
                let (stage, new) = self.insert("staging");
                let statements = [
                    &format!(
                        "CREATE TEMP TABLE IF NOT EXISTS staging (LIKE {table}) ON COMMIT DELETE ROWS"
                    ),
                    &*format!("{stage}; INSERT INTO {table} TABLE staging"),
                ];
                step("on commit", &statements, &[rows, new].concat())
            }
            24 if self.random.u8(..4) == 0 => {
                let drop = format!("DROP DATABASE IF EXISTS {table}");
                step("database", &[&drop, &format!("CREATE DATABASE {table}"), &drop], &rows)
            }
            _ => {
                let statements = vec![format!("DROP TABLE {table}; SELECT pg_current_xact_id()")];
                Step { name: "drop", statements, after: None }
            }
        }
    }

    /// Ends what the last step has left open, and compares the table with the model.
    pub fn settle(&mut self, session: &mut Session) {
        self.try_settle(session).unwrap();
    }

    fn try_settle(&mut self, session: &mut Session) -> Result<(), Box<SqlError>> {
        let table = &self.table;
        if self.in_doubt.is_some() {
            despite_cancels(session, "ROLLBACK")?;
            let prepared = format!("SELECT FROM pg_prepared_xacts WHERE gid = '{table}'");
            while !despite_cancels(session, &prepared)?.is_empty() {
                match session.try_run(&format!("ROLLBACK PREPARED '{table}'")) {
                    Err(error) if !is_cancel(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        let found = self.read(session)?;
        if self.in_doubt.take().is_some_and(|after| after == found) {
            self.rows.clone_from(&found);
        }
        assert_eq!(found, self.rows, "{table} (left) differs from its model");
        Ok(())
    }

    pub fn assert_rows(&self, session: &mut Session) {
        assert_eq!(self.read(session).unwrap(), self.rows, "{} on the standby", self.table);
    }

    /// A row whose other columns are wrong is read as the id 0, which no model has.
    fn read(&self, session: &mut Session) -> Result<Model, Box<SqlError>> {
        let sql = format!(
            "SELECT CASE WHEN pad = {PAD} AND body IS NOT DISTINCT FROM {BODY} THEN id ELSE 0 END
             FROM {} ORDER BY id",
            self.table
        );
        match despite_cancels(session, &sql) {
            Ok(ids) => Ok(Some(ids.iter().map(|id| id.parse().unwrap()).collect())),
            Err(error) if error.code == "42P01" => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Reads the clients' tables and holds their locks for a moment, so that others have to wait.
pub fn read_at_random(mut session: Session, mut random: Rng, clients: usize, stop: &AtomicBool) {
    // A prepared transaction whose client is cut off keeps its locks until after the round.
    if let Err(error) = despite_cancels(&mut session, "SET lock_timeout = '1s'") {
        return assert!(is_disconnect(&error), "{error:?}");
    }
    while !stop.load(Relaxed) {
        let (table, milliseconds) = (table_of(random.usize(..clients)), random.u8(..40));
        let sql = format!(
            "SELECT count(*) FROM {table} WHERE pad <> {PAD}; SELECT pg_sleep({milliseconds} / 1e3)"
        );
        match session.try_run(&sql) {
            Ok(answer) => assert_eq!(answer[0], "0", "{table} has damaged rows"),
            Err(error) if is_disconnect(&error) => return,
            // The table is missing or locked just now, or the query conflicts with replay.
            Err(error)
                if is_cancel(&error)
                    || ["42P01", "55P03", "40001", "40P01"].contains(&&*error.code) => {}
            Err(error) => panic!("{sql}\nfailed: {error:?}"),
        }
    }
}
