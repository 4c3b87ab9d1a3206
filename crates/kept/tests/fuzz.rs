//! The parsers, on the samples with random damage that the checksums do not hide from them.

use fastrand::Rng;
use kept::array::Elements;
use kept::format::{self, StoredColumns};
use kept::page::Page;
use kept::toast::{Assembly, Chunk};
use kept::tuple::{Field, Layout};

struct Sample {
    description: &'static [u8],
    heap: &'static [u8],
    toast: &'static [u8],
}

/// One for each version of the format.
const SAMPLES: [Sample; 2] = [
    Sample {
        description: include_bytes!("sample/5.1.table"),
        heap: include_bytes!("sample/5.1.heap.0"),
        toast: include_bytes!("sample/5.1.toast.0"),
    },
    Sample {
        description: include_bytes!("sample/5.2.table"),
        heap: include_bytes!("sample/5.2.heap.0"),
        toast: include_bytes!("sample/5.2.toast.0"),
    },
];

fn layouts(columns: &StoredColumns) -> Vec<Layout> {
    match columns {
        StoredColumns::Version1(columns) => columns.iter().map(|column| column.layout).collect(),
        StoredColumns::Version2(row) => row.columns.iter().map(|column| column.layout).collect(),
    }
}

/// Damages one line, and then mends the checksums and the stated length of the row type.
fn damage(description: &[u8], random: &mut Rng) -> Vec<u8> {
    const PIECES: [&str; 10] =
        ["", "-1", "0", "23", "99999999999999999999", "[[[[[[", "null", "\"", "\\u0000", "\n"];
    let row_type_bytes = |lines: &[String]| {
        let row_type = &lines[2..lines.len() - 1];
        format!("\"row_type_bytes\":{}", row_type.iter().map(|line| line.len() + 1).sum::<usize>())
    };
    let mut lines: Vec<_> =
        str::from_utf8(description).unwrap().lines().map(String::from).collect();
    let (stated, chosen) = (row_type_bytes(&lines), random.usize(1..lines.len()));
    if random.u8(..10) == 0 {
        let other = random.usize(1..lines.len());
        lines.swap(chosen, other);
    } else {
        let at = random.usize(9..lines[chosen].len() - 3);
        let piece = random.choice(PIECES).unwrap().repeat(random.choice([1, 1, 1, 500]).unwrap());
        lines[chosen].replace_range(at..at + random.usize(..3), &piece);
    }
    lines[1] = lines[1].replace(&stated, &row_type_bytes(&lines));
    for line in &mut lines[1..] {
        let checksum = format!("{:08x}", crc32fast::hash(&line.as_bytes()[9..]));
        line.replace_range(..8, &checksum);
    }
    (lines.join("\n") + "\n").into_bytes()
}

#[test]
fn a_damaged_description_is_refused_or_is_a_possible_one() {
    for sample in SAMPLES {
        let (mut random, mut accepted) = (Rng::with_seed(0), 0);
        for _ in 0..20_000 {
            let Ok(table) = format::published(&damage(sample.description, &mut random)) else {
                continue;
            };
            accepted += 1;
            assert!(table.seal.covers(&table.description));
            let is_possible =
                |layout: &Layout| layout.align.is_power_of_two() && layout.length != 0;
            assert!(layouts(&table.columns).iter().all(is_possible));
            let StoredColumns::Version2(row) = table.columns else { continue };
            for column in &row.columns {
                assert_eq!(column.data_type.is_some(), row.type_of(column).is_some());
            }
            for (position, data_type) in row.types.all().iter().enumerate() {
                assert!(is_possible(&data_type.layout));
                assert!(
                    data_type.parts().all(|part| row.types.part_of(data_type, part) < position)
                );
            }
        }
        assert!((100..10_000).contains(&accepted), "{accepted}");
    }
}

#[test]
fn no_damage_makes_a_value_reach_outside_its_page() {
    for sample in SAMPLES {
        let layouts = layouts(&format::published(sample.description).unwrap().columns);
        let (mut random, mut values) = (Rng::with_seed(0), 0);
        for _ in 0..50_000 {
            let [heap, toast] = [sample.heap, sample.toast].map(|file| {
                let mut page = file[..8192].to_vec();
                let at = if random.bool() { random.usize(..64) } else { random.usize(7400..8192) };
                page[at] = random.u8(..);
                page
            });
            values += read_values(&heap, &toast, &layouts);
        }
        assert!(values > 100_000);
    }
}

/// Returns how many there were.
fn read_values(heap: &[u8], toast: &[u8], layouts: &[Layout]) -> usize {
    let tuples = |page| {
        Page::verify(page, None).map_or(Vec::new(), |page| page.tuples().flatten().collect())
    };
    let (mut fields, mut values) = (Vec::new(), 0);
    for tuple in tuples(heap) {
        for field in tuple.split(layouts, &mut fields).map_or(&[][..], |()| &fields) {
            values += 1;
            match *field {
                Field::Inline(value) => {
                    assert!(value.as_ptr_range().end <= heap.as_ptr_range().end)
                }
                Field::Toasted(pointer) if pointer.varlena_bytes() < 1 << 16 => {
                    let mut varlena = vec![0; pointer.varlena_bytes()];
                    let mut assembly = Assembly::new(pointer, &mut varlena, 8192).unwrap();
                    for tuple in tuples(toast) {
                        if let Ok(Some(chunk)) = Chunk::of(&tuple, &mut Vec::new()) {
                            _ = assembly.add(&chunk);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    values
}

#[test]
fn no_damage_makes_an_element_reach_outside_its_array() {
    const TEXT: u32 = 25;
    // `{a,NULL,bc}`: the header, one dimension, the bitmap with its padding, and two values.
    let words = [48 << 2, 1, 32, TEXT, 3, 1, 0b101, 0, 5 << 2, 0x61, 6 << 2, 0x6362];
    let array: Vec<u8> = words.iter().flat_map(|word: &u32| word.to_le_bytes()).collect();
    let elements = |array: &[u8]| {
        let mut elements = Elements::of(array, TEXT, Layout { length: -1, align: 4 })?;
        std::iter::from_fn(|| elements.next_in(array).transpose()).collect::<kept::Result<Vec<_>>>()
    };
    assert_eq!(elements(&array), Ok(vec![32..37, 40..46]));
    let mut random = Rng::with_seed(0);
    for _ in 0..100_000 {
        let mut damaged = array.clone();
        for _ in 0..random.u8(1..3) {
            let any = random.u8(..);
            damaged[random.usize(..array.len())] = random.choice([0, 1, 0xff, any]).unwrap();
        }
        assert!(elements(&damaged).iter().flatten().all(|place| place.end <= damaged.len()));
    }
}
