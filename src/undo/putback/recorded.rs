//! What a transaction has left: its kept tables, and the definitions that some of them carry.

use disk::kept::files::Files;
use kept::definitions::Assembly;
use kept::format;
use memory::TryPush;
use pgrx::PgSqlErrorCode::*;

use crate::pg::utils::elog::Report;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::miscinit;
use crate::undo::listing;
use crate::undo::restore::kept_table::KeptTable;

pub struct Recorded {
    pub definitions: Vec<u8>,
    /// A line of JSON for each kept table.
    pub tables: Vec<u8>,
    /// Those with the beginning of the definitions. No undo is possible without one of them.
    pub carriers: Vec<Files>,
}

impl Recorded {
    /// Pins the tables. One that cannot be opened is left out, and then counts as not kept.
    pub fn read(xid: u64, ids: &[i64]) -> Result<Self, Report> {
        if ids.is_empty() {
            return Err(Report::new(format!(
                "no table of transaction {xid} is kept in this database"
            ))
            .code(ERRCODE_UNDEFINED_OBJECT)
            .hint("The view lazy_drop.kept lists those that are."));
        }
        let damaged = |why: &dyn ToString| {
            Report::new(format!("cannot undo transaction {xid} because {}", why.to_string()))
                .code(ERRCODE_DATA_CORRUPTED)
                .hint("lazy_drop.restore() may still get the rows back.")
        };
        let (mut tables, mut carriers) = (Vec::new(), Vec::new());
        let (mut assembly, mut first_error) = (Assembly::default(), None);
        for &id in ids {
            let mut read = || {
                let KeptTable { files, description, .. } = KeptTable::open(Some(id))?;
                let line = format!(
                    "{{\"id\":{id},\"oid\":{},\"relfilenode\":{},\"owner\":{},\"is_in_part\":{}}}\n",
                    description.heap.oid,
                    description.heap.relfilenode,
                    description.owner,
                    description.other_rows == Some(kept::description::OtherRows::Compressed),
                );
                tables.try_extend(line.bytes()).or_raise();
                if description.definitions_bytes > 0 {
                    let file = files.read_description();
                    let (file, _) = file.map_err(|error| listing::unreadable(&files, &error))?;
                    let section = format::definitions(&file).map_err(|why| damaged(&why))?;
                    if assembly.add(section).map_err(|why| damaged(&why))? {
                        carriers.push(files);
                    }
                }
                Ok::<_, Report>(())
            };
            if let Err(error) = read() {
                first_error.get_or_insert(error);
            }
        }
        match assembly.finish().map_err(|why| damaged(&why))? {
            Some(definitions) if miscinit::is_valid_text(&definitions) => {
                Ok(Self { definitions, tables, carriers })
            }
            Some(_) => Err(damaged(&"its definitions are not in this database's encoding")),
            None => Err(first_error.unwrap_or_else(|| {
                damaged(&"its definitions were not recorded, or went with a table that is no longer kept")
                    .code(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
            })),
        }
    }
}
