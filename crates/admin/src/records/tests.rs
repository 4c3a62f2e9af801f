//! Pages, cursors and the forms of bytes.

use bytes::Bytes;
use highwater_client::ConsumedRecord;
use highwater_common::{Offset, Timestamp};
use serde_json::{json, to_value};

use super::cursor::{Cursor, Start};
use super::read::{Page, Shape};
use crate::report::{Data, DataFormat};

const THREE: Shape = Shape { limit: 3, format: DataFormat::Text, max_field_bytes: 1 << 20 };

fn record(partition: i32, offset: i64, time: i64, value: impl Into<Bytes>) -> ConsumedRecord {
    let (offset, timestamp) = (Offset(offset), Timestamp(time));
    ConsumedRecord { partition, offset, timestamp, key: None, value: Some(value.into()), headers: Vec::new() }
}

/// Partition 0 arrives first, and has the odd times. Partition 1 has the even ones.
fn page(is_tail: bool) -> Page {
    let mut page = Page::new(THREE, is_tail);
    (0..2).for_each(|lane| (0..4).for_each(|at| page.add(&record(lane, at, 2 * at + 1 + i64::from(lane), ""))));
    page
}

#[test]
fn a_page_keeps_the_oldest_records_and_knows_where_each_partition_goes_on() {
    let page = page(false);
    assert_eq!([0, 1].map(|lane| page.cut_at(lane)), [Some(2), Some(1)]);
    assert_eq!(Vec::from_iter(page.merged().iter().map(|it| it.timestamp_ms)), [1, 2, 3]);
}

#[test]
fn a_tail_keeps_the_newest_records() {
    assert_eq!(Vec::from_iter(page(true).merged().iter().map(|it| it.timestamp_ms)), [6, 7, 8]);
}

#[test]
fn a_page_ends_at_its_size_in_bytes() {
    let mut page = Page::new(Shape { limit: 100, ..THREE }, false);
    (0..9).for_each(|at| page.add(&record(0, at, at, vec![b'x'; 1 << 20])));
    assert_eq!((page.cut_at(0), page.merged().len()), (Some(4), 4));
}

#[test]
fn text_that_is_cut_within_a_character_stays_text_and_headers_are_bounded() {
    let mut page = Page::new(Shape { max_field_bytes: 4, ..THREE }, false);
    page.add(&ConsumedRecord { headers: vec![(Bytes::new(), None); 9], ..record(0, 0, 0, "café au lait") });
    let shown = page.merged().remove(0);
    assert_eq!((shown.truncated, shown.value_bytes, shown.headers.len()), (true, Some(13), 1));
    assert_eq!(to_value(shown.value).unwrap(), json!("caf"));
}

#[test]
fn bytes_come_back_from_every_format_as_they_were() {
    let exact = br#"{"id":18446744073709551617, "a":1.10}"#;
    for bytes in [&b""[..], b"\x00\xff", b"<b>\"\x1b[2J", b"null", exact] {
        for format in [DataFormat::Text, DataFormat::Json, DataFormat::Base64, DataFormat::Hex] {
            let sent = serde_json::to_string(&Data::of(bytes, format)).unwrap();
            assert_eq!(serde_json::from_str::<Data>(&sent).unwrap().bytes().unwrap(), bytes, "{sent}");
        }
    }
    assert!(matches!(Data::of(exact, DataFormat::Json), Data::Json { .. }));
    for bad in ["f", "0g", "+1", "é"] {
        assert!(Data::Hex { hex: bad.into() }.bytes().is_err(), "{bad}");
    }
}

#[test]
fn a_cursor_reads_as_it_was_written() {
    let cursor =
        Cursor((0..).zip([Start::Earliest, Start::Latest, Start::Offset(7), Start::Last(2), Start::Time(9)]).collect());
    assert_eq!(cursor.to_string().parse(), Ok(cursor));
    for bad in ["", "0", "0:", "0:--1", "x:1", "0:99999999999999999999"] {
        assert!(bad.parse::<Cursor>().is_err(), "{bad}");
    }
}
