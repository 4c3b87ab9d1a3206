//! The rows behind the views `graveyard`, `volumes` and `history`.

use std::collections::BTreeMap;

use graveyard::forecast;
use graveyard::grave::{Grave, Phase};
use graveyard::pending::{self, PendingBytes};
use graveyard::room::Room;
use memory::TryCollect;
use pgrx::pg_sys::{Datum, Oid};
use rustc_hash::FxHashMap;

use super::dropped_databases;
use super::label::Label;
use crate::pg::catalog::name::QualifiedName;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{self, Call, Timestamp, Value, Xid, foreign_text};
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::process;
use crate::settings;
use crate::storage::{claims, shared, space, watchdog};

/// A released function cannot gain columns without losing the views and grants that users have put
/// on it. So each has a successor with all columns, for whoever may run the first.
pub fn graveyard_rows(call: Call) -> Result<Datum, Report> {
    fmgr::check_right_to_run(c"graves");
    graves(call)
}

pub fn graves(call: Call) -> Result<Datum, Report> {
    watchdog::look_if_unattended();
    let (mut rows, databases) = (call.rows(), dropped_databases::all());
    for Forecast { grave, label, freed_by } in with_forecast(&pending()) {
        process::check_for_interrupts();
        let state = match grave.phase {
            Phase::Waiting => "waiting",
            Phase::Sweeping => "sweeping",
            Phase::Unlinking => "unlinking",
            Phase::Shrinking => "shrinking",
        };
        let name = label.names.map(|names| names.of_relation());
        let mut row = vec![
            ("schema", name.map(|name| foreign_text(&name.schema, name.encoding)).into()),
            ("relation", name.map(|name| foreign_text(&name.relation, name.encoding)).into()),
            ("table_schema", table_schema(&label)),
            ("tablespace", Oid::from(grave.locator.tablespace).into()),
            ("relfilenode", known_oid(grave.locator.number)),
            ("state", state.into()),
            ("dropped_at", Timestamp(grave.dropped_at).into()),
            ("bytes_left", grave.bytes.into()),
            ("freed_by", freed_by.map(Timestamp).into()),
        ];
        row.extend(origin(grave.locator.database, &label, &databases));
        rows.add(&row);
    }
    Ok(Datum::null())
}

pub fn history(call: Call) -> Result<Datum, Report> {
    let (mut rows, databases) = (call.rows(), dropped_databases::all());
    let mut entries = shared::history().try_collect_vec().or_raise();
    // A stable sort allocates as much again.
    let _memory = memory::set_aside(2 * size_of_val(&entries[..])).or_raise();
    entries.sort_by_key(|entry| entry.dropped_at);
    for entry in entries {
        let mut row = vec![
            ("schema", table_schema(&entry.label)),
            ("bytes", entry.bytes.into()),
            ("outcome", entry.outcome.into()),
            ("dropped_at", Timestamp(entry.dropped_at).into()),
            ("freed_at", entry.freed_at.map(Timestamp).into()),
        ];
        row.extend(origin(entry.database, &entry.label, &databases));
        rows.add(&row);
    }
    Ok(Datum::null())
}

struct Volume {
    tablespace: u32,
    device: u64,
    room: Room,
    /// The bytes that a feature has claimed.
    held: u64,
}

impl Volume {
    fn read(tablespace: u32) -> Option<Self> {
        let (device, room) = space::tightest(tablespace)?;
        Some(Self { tablespace, device, room, held: claims::claimant().bytes_held(tablespace) })
    }
}

pub fn volumes(call: Call) -> Result<Datum, Report> {
    watchdog::look_if_unattended();
    let (mut rows, pending, settings) = (call.rows(), pending(), settings::current());
    let graves = with_forecast(&pending);
    let tablespaces = smgr::tablespaces().into_iter().chain([smgr::GLOBAL_TABLESPACE]);
    let volumes: Vec<_> = tablespaces.filter_map(Volume::read).collect();
    for &Volume { tablespace, device, room, held } in &volumes {
        let own = || pending.iter().filter(|entry| entry.tablespace == tablespace);
        let mut load = pending::load(&pending, device);
        let largest = room.largest_deferred_drop(load, &settings);
        let same_device = volumes.iter().filter(|volume| volume.device == device);
        load.pending += same_device.map(|volume| volume.held).sum::<u64>();
        let rate = own().next().map_or(0.0, |entry| entry.flow.free_rate);
        let is_freed_here =
            |grave: &Grave| grave.locator.tablespace == tablespace && grave.claim.is_none();
        let times = graves.iter().filter(|row| is_freed_here(&row.grave)).map(|row| row.freed_by);
        // If one grave has no time, neither have they all.
        let freed_by = times.reduce(|one, other| Some(one?.max(other?))).flatten();
        rows.add(&[
            ("tablespace", Oid::from(tablespace).into()),
            ("free_bytes", room.free.into()),
            ("pending_bytes", own().map(|entry| entry.bytes).sum::<u64>().into()),
            ("reserve_bytes", room.reserve(load, &settings).into()),
            ("largest_deferred_drop", largest.into()),
            ("current_rate", rate.is_finite().then_some(rate as u64).into()),
            ("freed_by", freed_by.map(Timestamp).into()),
            ("kept_bytes", held.into()),
        ]);
    }
    Ok(Datum::null())
}

fn pending() -> Vec<PendingBytes> {
    shared::read(|graveyard| graveyard.pending().to_vec())
}

struct Forecast {
    grave: Grave,
    label: Label,
    freed_by: Option<i64>,
}

fn with_forecast(pending: &[PendingBytes]) -> Vec<Forecast> {
    let graves = shared::graves().map(|(grave, label)| Forecast { grave, label, freed_by: None });
    let mut all = graves.try_collect_vec().or_raise();
    let (now, timestamp, max_delay) =
        (process::now(), process::timestamp(), settings::current().max_delay);
    let flows: BTreeMap<_, _> = pending.iter().map(|entry| (entry.device, entry.flow)).collect();
    for (device, flow) in flows {
        let is_freed_here = |grave: &Grave| grave.device == device && grave.claim.is_none();
        let mut order =
            all.iter_mut().filter(|row| is_freed_here(&row.grave)).try_collect_vec().or_raise();
        order.sort_unstable_by_key(|row| forecast::shrinking_order(&row.grave, flow));
        let mut bytes = 0;
        for row in order {
            bytes += row.grave.bytes;
            let time = forecast::time_left(&row.grave, bytes, flow, now, max_delay);
            let microseconds = time.and_then(|time| i64::try_from(time.as_micros()).ok());
            row.freed_by =
                microseconds.filter(|&time| time < i64::MAX / 2).map(|time| timestamp + time);
        }
    }
    all
}

/// The columns that say whose a drop was.
fn origin(
    database: u32,
    label: &Label,
    dropped_databases: &FxHashMap<u32, QualifiedName>,
) -> [(&'static str, Value); 6] {
    let text = |name: &QualifiedName| foreign_text(&name.relation, name.encoding);
    [
        ("database", Oid::from(database).into()),
        ("dropped_database", dropped_databases.get(&database).map(text).into()),
        ("table_name", label.names.map(|names| text(&names.table)).into()),
        ("role", known_oid(label.role)),
        ("xid", (label.xid != 0).then_some(Xid(label.xid)).into()),
        ("cause", label.cause.name().into()),
    ]
}

fn table_schema(label: &Label) -> Value {
    label.names.map(|names| foreign_text(&names.table.schema, names.table.encoding)).into()
}

fn known_oid(oid: u32) -> Value {
    (oid != 0).then_some(Oid::from(oid)).into()
}
