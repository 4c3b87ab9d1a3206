//! One connection, speaking the simple query protocol as psql does.

use std::path::Path;
use std::str::FromStr;
use std::thread::JoinHandle;

use postgres::error::ErrorPosition;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::wait_until;

/// Rows as `psql -At` prints them: columns joined by `|`, and NULL as nothing.
pub type Rows = Vec<String>;

pub type Answer = Result<Rows, Box<SqlError>>;

/// All that a client learns of an error. A lost connection has an empty `code`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SqlError {
    pub code: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub position: Option<ErrorPosition>,
    pub context: Option<String>,
    pub table: Option<String>,
    pub constraint: Option<String>,
    pub routine: Option<String>,
}

impl From<postgres::Error> for SqlError {
    fn from(error: postgres::Error) -> Self {
        let Some(error) = error.as_db_error() else {
            return Self { message: error.to_string(), ..Self::default() };
        };
        Self {
            code: error.code().code().to_owned(),
            message: error.message().to_owned(),
            detail: error.detail().map(String::from),
            hint: error.hint().map(String::from),
            position: error.position().cloned(),
            context: error.where_().map(String::from),
            table: error.table().map(String::from),
            constraint: error.constraint().map(String::from),
            routine: error.routine().map(String::from),
        }
    }
}

pub struct Session(Client);

impl Session {
    pub(crate) fn open(socket: &Path, database: &str, user: &str) -> Result<Self, postgres::Error> {
        Config::new().host_path(socket).dbname(database).user(user).connect(NoTls).map(Self)
    }

    /// Sends one query string, and returns the rows of all its statements.
    pub fn try_run(&mut self, sql: &str) -> Answer {
        let messages = self.0.simple_query(sql).map_err(SqlError::from)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                let columns: Vec<_> = (0..row.len()).map(|i| row.get(i).unwrap_or("")).collect();
                Some(columns.join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Sends one query string, which must succeed. Several statements make one transaction.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Rows {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\nfailed: {error:?}"),
        }
    }

    /// Sends each statement on its own.
    #[track_caller]
    pub fn run_each(&mut self, statements: &[&str]) {
        for sql in statements {
            self.run(sql);
        }
    }

    /// The error of a query string that must fail.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> SqlError {
        *self.try_run(sql).expect_err(sql)
    }

    /// The only row of a query, parsed.
    #[track_caller]
    pub fn value<T: FromStr>(&mut self, sql: &str) -> T {
        let rows = self.run(sql);
        match rows.as_slice() {
            [row] if let Ok(value) = row.parse() => value,
            _ => panic!("{sql}\nreturned {rows:?}, not one {}", std::any::type_name::<T>()),
        }
    }

    /// Whether a query returns the one value true.
    #[track_caller]
    pub fn holds(&mut self, sql: &str) -> bool {
        self.run(sql) == ["t"]
    }

    #[track_caller]
    pub fn wait_for(&mut self, sql: &str) {
        wait_until(sql, || self.holds(sql));
    }

    pub fn pid(&mut self) -> i32 {
        self.value("SELECT pg_backend_pid()")
    }

    /// Sends a query string that may block.
    pub fn spawn(mut self, sql: &str) -> Background {
        let (pid, sql) = (self.pid(), sql.to_owned());
        Background { pid, thread: std::thread::spawn(move || (self.try_run(&sql), self)) }
    }
}

/// A query that runs while the caller goes on.
pub struct Background {
    pub pid: i32,
    thread: JoinHandle<(Answer, Session)>,
}

impl Background {
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    #[track_caller]
    pub fn finish(self) -> Answer {
        self.finish_with_session().0
    }

    #[track_caller]
    pub fn finish_with_session(self) -> (Answer, Session) {
        wait_until("the background query has ended", || self.is_finished());
        self.thread.join().unwrap()
    }
}
