//! The manual's own SQL, run as it is printed.

use std::fs;

use crate::support::*;

/// The first block of SQL in a page that holds `text`.
pub fn manual_sql(page: &str, text: &str) -> String {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let mut blocks = page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(text)).expect(text).to_owned()
}
