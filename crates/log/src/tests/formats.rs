//! The bytes that this release writes, which later ones must read.

use highwater_common::disk::{read_whole, replace_durably};
use highwater_common::sealed::Format;

use super::*;

fn written() -> (Node, [(Format, PathBuf, &'static str); 5]) {
    let mut node = Node::with_batches(1);
    node.offer(sequenced(9, 3, 40)).unwrap();
    node.dir.save_high_watermarks(&[(partition(0), Offset(2))]).unwrap();
    node.stop_cleanly().unwrap();
    let golden = [
        (
            files::LABEL,
            "/data/orders-0/partition".into(),
            "48575452504152540001103245373845413537303532443433364200066f726465727300000000000000000000001c7ff58a",
        ),
        (files::INDEX, file(Kind::Index, 0), "48575452494e4458000101024d0a378991b5"),
        (
            files::CHECKPOINT,
            file(Kind::Checkpoint, 4),
            "48575452434b505400010100089a0a0a01fc80841e0001020001120601fc80841e00040a0104500200000000000000005ea11f1d",
        ),
        (
            files::HIGH_WATERMARKS,
            "/data/high-watermarks".into(),
            "485754524d41524b00010110324537384541353730353244343336420004c5d60c64",
        ),
        (
            files::CLEAN_STOP,
            "/data/clean-stop".into(),
            "4857545253544f5000010e0110324537384541353730353244343336420000089a39884064",
        ),
    ];
    (node, golden)
}

#[test]
fn every_file_has_its_golden_bytes() {
    let (node, golden) = written();
    let hex = |path| read_whole(&node.disk, path).unwrap().iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(golden.each_ref().map(|(_, path, _)| hex(path)), golden.each_ref().map(|(_, _, bytes)| *bytes));
    let segment = read_whole(&node.disk, "/data/orders-0/00000000000000000000.log".as_ref()).unwrap();
    assert_eq!(segment, [stored(plain(), 0, 1), stored(sequenced(9, 3, 40), 2, 1)].concat());
}

#[test]
fn a_label_with_a_past_has_its_golden_bytes() {
    let mut node = Node::with_batches(0);
    node.offer(sequenced(9, 3, 40)).unwrap();
    node.log.append_as_follower(&stored(plain(), 6, 1), EPOCH, NOW).unwrap();
    let cleaned = Cleaned {
        cleaned_to: Offset(8),
        next_horizon: Some(Timestamp(7)),
        held_tombstone: Some(Offset(6)),
        settled_below: Offset(2),
    };
    node.log.plan_rewrite().save_cleaned(cleaned).unwrap();
    node.trim_to(3).unwrap();
    let label = read_whole(&node.disk, "/data/orders-0/partition".as_ref()).unwrap();
    assert_eq!(
        label.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
        "48575452504152540001103245373845413537303532443433364200066f726465727306000110010e010c040001020001120601fc80841e00000a0100500200009945ae2b"
    );
}

#[test]
fn the_parts_that_few_files_have_keep_their_order() {
    fn read<T: serde::de::DeserializeOwned + std::fmt::Debug>(bytes: &[u8]) -> String {
        let mut shown = format!("{:?}", highwater_common::codec::decode::<T>(bytes).unwrap());
        shown.retain(|c| c != ' ');
        shown
    }
    assert_eq!(
        read::<crate::swap::Swap>(&[2, 4, 3, 8, 14, 1, 10, 6, 1]),
        "Swap{extent:Extent{base:Offset(1),next:Offset(2),size:3,max_timestamp:Timestamp(4),first_timestamp:Timestamp(7),\
         last_append:Some(Timestamp(5))},draft_number:6,keeps_old:true}"
    );
    assert_eq!(read::<Loss>(&[2, 4, 1, b'x']), r#"Loss{from:Offset(1),until:Offset(2),problem:"x"}"#);
    let (open, firsts, ending) = ([1, 2, 4, 6, 2, 8, 10], [1, 4, 2], [1, 12, 14]);
    let (page, latest, marks) = ([1, 16, 18, 20, 11], [1, 24, 26, 28], [1, 30, 1, 32]);
    let transactions = [&open[..], &firsts, &ending, &page, &latest, &marks].concat();
    let shown = read::<crate::transactions::Transactions>(&transactions);
    for part in [
        "open:{Offset(1):OpenTransaction{producer:ProducerId(2),producer_epoch:3,first:Offset(1),last:Offset(4),",
        "since:Timestamp(5)}},firsts:{ProducerId(2):Offset(1)},ending:[Ending{first:Offset(6),marker:Offset(7)}]",
        "Outline{first:Offset(8),first_marker:Offset(9),last_marker:Offset(10),checksum:11}",
        "latest:[Aborted{producer:ProducerId(12),first:Offset(13),marker:Offset(14)}]",
        "changed_at:Some(Offset(15)),blind_from:Some(Offset(16))",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    let shown = read::<crate::producers::Producers>(&[1, 2, 4, 0, 6, 8, 0, 1, 10, 12]);
    assert!(shown.contains("Marked{at:Offset(5),coordinator_epoch:6,"), "{shown}");
}

#[test]
fn a_newer_file_is_refused_by_name_and_kept() {
    for (format, path, _) in written().1 {
        let (disk, newer) = (written().0.disk, Format { version: format.version + 1, ..format }.seal("anything"));
        replace_durably(&disk, &path, &newer).unwrap();
        let refusal = match Node::open(&disk) {
            Ok(node) => read_all(&node.log).unwrap_err().to_string(),
            Err(fault) => fault.to_string(),
        };
        assert!(refusal.starts_with(&format!("{}: the {} has format version 2", path.display(), format.name)));
        assert_eq!(read_whole(&disk, &path).unwrap(), newer);
    }
}
