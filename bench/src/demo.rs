//! `make demo`: two workloads, stock beside lazy_drop, and an undo, in under a minute.

use crate::lab::{GB, Pair, Place, usable_memory};
use crate::options::Places;
use crate::results::{Side, pool_name};
use crate::samples::{Samples, round};
use crate::{load, pgbench};

pub fn run(places: &Places) {
    // Both servers run at once, though each touches little of its pool.
    let pool = 1 << (usable_memory() / 2).clamp(128, 8 * GB).ilog2();
    let table = (pool / 2).min(GB);
    let start = |place| Pair(Side::BOTH.map(|side| places.server(side, pool, place).start()));

    eprintln!("Starting two throwaway servers with shared_buffers = {} ...", pool_name(pool));
    let pair = start(Place::Memory);
    let mut rates = [Vec::new(), Vec::new()];
    for turn in 1..=3 {
        for side in Side::BOTH {
            let name = side.name();
            eprintln!("[1/3] create, insert and drop in a loop, turn {turn} of 3: {name} ...");
            let mut command = pgbench::command(pair.of(side), Some("create_drop"), 1);
            rates[side.index()].push(pgbench::rate(&mut command, 2));
            load::tidy(pair.of(side));
        }
    }
    let rates = rates.map(|rates| Samples(rates).median());
    load::assert_no_fallbacks(pair.of(Side::Lazy));
    drop(pair);

    let pair = start(Place::Disk);
    let times = Side::BOTH.map(|side| {
        eprintln!("[2/3] fill and drop a table of {}: {} ...", pool_name(table), side.name());
        load::create_big_table(pair.of(side), table);
        load::time(&mut pair.of(side).connect(), "DROP TABLE big")
    });
    let lazy = pair.of(Side::Lazy);
    let left = lazy.stat("bytes_waiting") >> 20;
    let clean_up =
        load::milliseconds(|| lazy.wait_for("SELECT graves_waiting = 0 FROM lazy_drop.stats"));

    let heading = format!("shared_buffers = {}", pool_name(pool));
    println!("\n{heading:<34}{:>12}{:>12}", "stock", "lazy_drop");
    let row = |what: &str, [stock, lazy]: [f64; 2], unit: &str, gain: f64| {
        let [stock, lazy] = [stock, lazy].map(|value| format!("{} {unit}", round(value)));
        println!("{what:<34}{stock:>12}{lazy:>12}   {gain:.1}x as fast");
    };
    row("create, insert, drop in a loop", rates, "tps", rates[1] / rates[0]);
    row(&format!("DROP TABLE of {}, cached", pool_name(table)), times, "ms", times[0] / times[1]);
    if lazy.stat("fallbacks_low_disk") == 0 {
        let seconds = clean_up / 1e3;
        println!("\nThe worker then freed {left} MB in the background, in {seconds:.1} s.");
    } else {
        let disk = places.disk.display();
        println!("\n{disk} has little free space, so lazy_drop left that drop to PostgreSQL.");
    }
    show_undo(lazy);
}

fn show_undo(db: &harness::Cluster) {
    eprintln!("\n[3/3] drop a table by accident, and undo that ...");
    let mut session = db.connect();
    session.run(
        "SET lazy_drop.keep_for = '1h';
         CREATE TABLE orders (id serial PRIMARY KEY, total numeric NOT NULL);
         CREATE TABLE lines (order_id int REFERENCES orders);
         CREATE VIEW sales AS SELECT sum(total) FROM orders;
         INSERT INTO orders (total) SELECT generate_series(1, 10000)",
    );
    let mut show = |sql: &str| {
        println!("=# {sql};");
        let rows = session.run(sql);
        for row in &rows {
            println!("   {}", row.trim_end_matches('|').replace('|', " | "));
        }
        rows
    };
    show("SELECT * FROM sales");
    show("DROP TABLE orders CASCADE");
    match show("SELECT xid FROM lazy_drop.kept").first() {
        Some(xid) => {
            show(&format!("SELECT * FROM lazy_drop.undo('{xid}')"));
            show("SELECT * FROM sales");
        }
        None => println!("The disk has too little free space to keep the table."),
    }
}
