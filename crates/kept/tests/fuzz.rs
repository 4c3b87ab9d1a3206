//! The parsers, on the sample with random damage that the checksums do not hide from them.

use fastrand::Rng;
use kept::format;
use kept::page::Page;
use kept::toast::{Assembly, Chunk};
use kept::tuple::Field;

const DESCRIPTION: &[u8] = include_bytes!("sample/5.1.table");
const HEAP: &[u8] = include_bytes!("sample/5.1.heap.0");
const TOAST: &[u8] = include_bytes!("sample/5.1.toast.0");

#[test]
fn a_damaged_description_is_refused_or_is_a_possible_one() {
    let pieces: [&[u8]; 9] =
        [b"", b"-1", b"0", b"99999999999999999999", b"[[[[[[", b"null", b"\"", b"\\u0000", b"\n"];
    let (mut random, mut accepted) = (Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let mut lines: Vec<_> =
            DESCRIPTION.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        let line = &mut lines[random.usize(1..3)];
        let at = random.usize(9..line.len() - 3);
        let piece = random.choice(pieces).unwrap().repeat(random.choice([1, 1, 1, 500]).unwrap());
        line.splice(at..at + random.usize(..3), piece);
        let checksum = format!("{:08x}", crc32fast::hash(&line[9..]));
        line[..8].copy_from_slice(checksum.as_bytes());
        if let Ok((description, seal)) = format::published(&lines.join(&b'\n')) {
            assert!(seal.covers(&description));
            assert!(
                description
                    .columns
                    .iter()
                    .all(|one| one.layout.align.is_power_of_two() && one.layout.length != 0)
            );
            accepted += 1;
        }
    }
    assert!((100..10_000).contains(&accepted), "{accepted}");
}

#[test]
fn no_damage_makes_a_value_reach_outside_its_page() {
    let (description, _) = format::published(DESCRIPTION).unwrap();
    let layouts: Vec<_> = description.columns.iter().map(|column| column.layout).collect();
    let (mut random, mut values) = (Rng::with_seed(0), 0);
    for _ in 0..50_000 {
        let [heap, toast] = [HEAP, TOAST].map(|file| {
            let mut page = file[..8192].to_vec();
            let at = if random.bool() { random.usize(..64) } else { random.usize(7400..8192) };
            page[at] = random.u8(..);
            page
        });
        let tuples = |page| {
            Page::verify(page, None).map_or(Vec::new(), |page| page.tuples().flatten().collect())
        };
        let mut fields = Vec::new();
        for tuple in tuples(&heap) {
            for field in tuple.split(&layouts, &mut fields).map_or(&[][..], |()| &fields) {
                values += 1;
                match *field {
                    Field::Inline(value) => {
                        assert!(value.as_ptr_range().end <= heap.as_ptr_range().end)
                    }
                    Field::Toasted(pointer) if pointer.varlena_bytes() < 1 << 16 => {
                        let mut varlena = vec![0; pointer.varlena_bytes()];
                        let mut assembly = Assembly::new(pointer, &mut varlena, 8192);
                        let chunks = tuples(&toast)
                            .into_iter()
                            .filter_map(|one| Chunk::of(&one, &mut Vec::new()).ok()?);
                        chunks.for_each(|chunk| _ = assembly.add(&chunk));
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(values > 100_000);
}
