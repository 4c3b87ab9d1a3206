//! The definitions of a transaction: in pieces, as they were released, and with random damage.

use fastrand::Rng;
use kept::Unreadable;
use kept::definitions::{Assembly, LONGEST_PIECE, Whole};

fn assemble(sections: &[&[u8]]) -> kept::Result<Option<Vec<u8>>> {
    let mut assembly = Assembly::default();
    sections.iter().try_for_each(|section| assembly.add(section).map(drop))?;
    assembly.finish()
}

fn with_checksum(heading: &str, text: &str) -> Vec<u8> {
    format!("{:08x} {heading}\n{text}", crc32fast::hash(heading.as_bytes())).into_bytes()
}

#[test]
fn version_1_is_read_and_a_later_one_is_refused() {
    let heading = r#"{"version":1,"offset":0,"whole_bytes":9,"whole_crc32":3421780262}"#;
    assert_eq!(assemble(&[&with_checksum(heading, "123456789")]), Ok(Some(b"123456789".into())));
    let later = with_checksum(&heading.replace(":1,", ":2,"), "123456789");
    assert_eq!(assemble(&[&later]), Err(Unreadable::NewerFormat(2)));
}

#[test]
fn pieces_come_in_any_order_and_all_are_needed() {
    let text: Vec<u8> = (0..LONGEST_PIECE + 9).map(|at| (at % 251) as u8).collect();
    let [first, second] = [0, 1].map(|number| Whole::new(&text).section(number).unwrap());
    assert!(assemble(&[&second, &first, &second]).unwrap().unwrap() == text);
    assert_eq!(assemble(&[&first]), Ok(None));
    assert_eq!(assemble(&[&second]), Ok(None));
}

#[test]
fn damaged_definitions_are_refused_or_are_the_same() {
    let text = b"{\"catalog\":1259,\"oid\":16384}\n".repeat(4);
    let section = Whole::new(&text).section(0).unwrap();
    let pieces: [&[u8]; 8] =
        [b"", b"-1", b"0", b"7", b"99999999999999999999", b"[[[[", b"\"", b"\n"];
    let (mut random, mut refused) = (Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let (mut damaged, at) = (section.clone(), random.usize(9..section.len() - 3));
        damaged.splice(at..at + random.usize(..3), random.choice(pieces).unwrap().to_vec());
        // So that the heading's own checksum does not hide the damage from its parser.
        let end = damaged.iter().position(|&byte| byte == b'\n').unwrap();
        let checksum = format!("{:08x}", crc32fast::hash(&damaged[9..end]));
        damaged[..8].copy_from_slice(checksum.as_bytes());
        match assemble(&[&damaged]) {
            Ok(Some(read)) => assert_eq!(read, text),
            _ => refused += 1,
        }
    }
    assert!(refused > 15_000, "{refused}");
}
