//! Records as JSON, to read and to produce.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// The bytes of a key, a value or a header. JSON is passed through as it is written, so that no digit is lost.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Data {
    /// UTF-8.
    Text(String),
    Base64 {
        base64: String,
    },
    Hex {
        hex: String,
    },
    Json {
        #[schema(value_type = Value)]
        json: Box<RawValue>,
    },
}

/// How to show bytes. What does not fit `json` is shown as `text`, and what does not fit that as `base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DataFormat {
    #[default]
    Text,
    Json,
    Base64,
    Hex,
}

impl Data {
    pub fn of(bytes: &[u8], format: DataFormat) -> Self {
        match (format, str::from_utf8(bytes)) {
            (DataFormat::Hex, _) => {
                let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                Self::Hex { hex: digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect() }
            }
            (DataFormat::Base64, _) | (_, Err(_)) => Self::Base64 { base64: STANDARD.encode(bytes) },
            (DataFormat::Json, Ok(text)) => {
                serde_json::from_str(text).map_or_else(|_| Self::Text(text.to_owned()), |json| Self::Json { json })
            }
            (DataFormat::Text, Ok(text)) => Self::Text(text.to_owned()),
        }
    }

    /// White space in base64 and hex is passed over, as `base64` and `xxd` break their lines.
    pub fn bytes(&self) -> Result<Vec<u8>, String> {
        let dense = |text: &str| String::from_iter(text.split_ascii_whitespace());
        match self {
            Self::Text(text) => Ok(text.as_bytes().to_vec()),
            Self::Json { json } => Ok(json.get().as_bytes().to_vec()),
            Self::Base64 { base64 } => STANDARD.decode(dense(base64)).map_err(|why| format!("is not base64: {why}")),
            Self::Hex { hex } => {
                let digit = |byte: &u8| char::from(*byte).to_digit(16);
                let byte = |pair: &[u8]| Some((digit(pair.first()?)? * 16 + digit(pair.get(1)?)?) as u8);
                let bytes = dense(hex).as_bytes().chunks(2).map(byte).collect::<Option<_>>();
                bytes.ok_or_else(|| "is not pairs of hex digits".into())
            }
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Tagged {
            Base64(String),
            Hex(String),
            Json(Box<RawValue>),
        }

        // An untagged enum cannot hold raw JSON.
        let raw = Box::<RawValue>::deserialize(from)?;
        let read = match raw.get().starts_with('{') {
            false => serde_json::from_str(raw.get()).map(Self::Text),
            true => serde_json::from_str(raw.get()).map(|tagged| match tagged {
                Tagged::Base64(base64) => Self::Base64 { base64 },
                Tagged::Hex(hex) => Self::Hex { hex },
                Tagged::Json(json) => Self::Json { json },
            }),
        };
        read.map_err(|_| D::Error::custom(r#"expected a string, {"base64": ...}, {"hex": ...} or {"json": ...}"#))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordHeader {
    pub key: Data,
    pub value: Option<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Records {
    /// Within a partition by offset, and across partitions by time.
    pub records: Vec<StoredRecord>,
    /// As `cursor`, it goes on after these records.
    pub next: String,
    pub partitions: Vec<ReadPosition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredRecord {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Data>,
    pub value: Option<Data>,
    pub headers: Vec<RecordHeader>,
    /// The sizes as stored, before any cut.
    pub key_bytes: Option<usize>,
    pub value_bytes: Option<usize>,
    /// The key, the value or the list of headers was cut at `max_field_bytes`.
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProduceRecords {
    pub records: Vec<NewRecord>,
    #[serde(default)]
    pub acks: Acknowledgement,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    pub key: Option<Data>,
    /// Null is a tombstone.
    pub value: Option<Data>,
    #[serde(default)]
    pub headers: Vec<RecordHeader>,
    /// Without it the key decides, as in the Java client.
    pub partition: Option<i32>,
    /// Without it, now.
    pub timestamp_ms: Option<i64>,
}

reports! {
    pub struct ReadPosition {
        pub partition: i32,
        pub log_start_offset: Option<i64>,
        pub high_watermark: Option<i64>,
        pub next_offset: Option<i64>,
        /// Why the partition could not be read, or not to its end.
        pub error: Option<String>,
    }

    /// Who has a record before it counts as written.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum Acknowledgement {
        #[default]
        All,
        Leader,
    }

    pub struct Produced {
        /// In the order of the request.
        pub records: Vec<Receipt>,
        /// Set unless all were acknowledged.
        pub error: Option<String>,
    }

    pub struct Receipt {
        pub partition: Option<i32>,
        pub offset: Option<i64>,
        pub outcome: Fate,
        pub error: Option<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum Fate {
        Acknowledged,
        /// It is not in the log, and never will be.
        Refused,
        /// It may be in the log.
        #[default]
        Unknown,
    }
}
