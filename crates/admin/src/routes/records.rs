//! A topic's records: their offsets, and reading, producing and deleting them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use highwater_common::Timestamp;
use highwater_common::quota::QuotaKind;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use utoipa::IntoParams;

use super::extract::within;
use super::topics::{existing, writable};
use super::{Answer, Body, Failure, Path, Query, Routes, routes};
use crate::access::Caller;
use crate::records::cursor::{Cursor, Start};
use crate::records::read::Shape;
use crate::report::*;
use crate::survey::PATIENCE;
use crate::{AdminError, Inspect, peers, records};

const MAX_PARTITIONS: usize = 256;
/// Each holds megabytes of records.
static READING: Semaphore = Semaphore::const_new(32);
static PRODUCING: Semaphore = Semaphore::const_new(32);

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![topic_offsets::<I>, read_records::<I>, produce_records::<I>, delete_records::<I>]
}

async fn turn(at: &'static Semaphore) -> Result<SemaphorePermit<'static>, String> {
    let turn = tokio::time::timeout(PATIENCE, at.acquire()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| "this node has too many such requests at once; ask again, or ask another".into())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AtTime {
    /// Also finds the first record at or after this time.
    time_ms: Option<i64>,
}

/// Each partition's earliest and latest offset.
#[utoipa::path(get, path = "/api/v1/topics/{name}/offsets", params(("name" = String, Path), AtTime), responses(
    (status = 200, description = "The offsets, with the leaders that could not be asked", body = TopicOffsets),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn topic_offsets<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(name): Path<String>,
    Query(AtTime { time_ms }): Query<AtTime>,
) -> Answer<TopicOffsets> {
    let ((_, count), kafka) = (existing(&*node, &name)?, peers::kafka(&*node)?);
    let topic = kafka.topic(&name, Instant::now() + PATIENCE * 2).await?;
    Ok(Json(records::offsets(&kafka, &topic, 0..count, time_ms.map(Timestamp)).await))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reading {
    /// Up to 256, separated by commas. Without it, all.
    partition: Option<String>,
    /// `earliest` (the default), `latest`, an offset, or `-N` for the newest N records.
    from: Option<String>,
    /// Starts at the first record at or after this time.
    time_ms: Option<i64>,
    /// The `next` of an earlier answer. It takes the place of the three above.
    cursor: Option<String>,
    /// 1 to 1,000; 100 by default. A page also ends at 4 MiB.
    limit: Option<usize>,
    /// How long to wait for a first record, up to 20,000.
    wait_ms: Option<u64>,
    #[param(inline)]
    format: Option<DataFormat>,
    /// Where a key, a value or a list of headers is cut, up to 4 MiB; 65,536 by default.
    max_field_bytes: Option<usize>,
}

impl Reading {
    fn cursor(&self, partition_count: i32) -> Result<Cursor, String> {
        let cursor = match (&self.cursor, &self.from, self.time_ms) {
            (Some(cursor), ..) => cursor.parse()?,
            (None, Some(_), Some(_)) => return Err("`from` and `time_ms` exclude each other".into()),
            (None, from, time) => {
                let by_time = time.map_or(Start::Earliest, |time| Start::Time(time.max(0)));
                let start = from.as_deref().map_or(Ok(by_time), str::parse)?;
                let indexes = match &self.partition {
                    Some(list) => list.split(',').map(|it| it.trim().parse().ok()).collect::<Option<Vec<_>>>(),
                    None => Some((0..partition_count).collect()),
                };
                let indexes = indexes.ok_or("`partition` is not numbers separated by commas")?;
                Cursor(indexes.into_iter().map(|index| (index, start)).collect())
            }
        };
        match cursor.0.len() {
            ..=MAX_PARTITIONS => Ok(cursor),
            count => Err(format!("a read covers {MAX_PARTITIONS} partitions, not {count}; choose with `partition`")),
        }
    }
}

/// A page of committed records. It joins no group, and commits nothing.
#[utoipa::path(get, path = "/api/v1/topics/{name}/records", params(("name" = String, Path), Reading), responses(
    (status = 200, description = "The records, with the partitions that could not be read", body = Records),
    (status = 404, description = "There is no such topic or partition", body = Problem),
    (status = 429, description = "The caller is over a quota", body = Problem),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn read_records<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Path(name): Path<String>,
    Query(asked): Query<Reading>,
) -> Answer<Records> {
    let shape = Shape {
        limit: within("limit", asked.limit.unwrap_or(100), 1..=1000)?,
        format: asked.format.unwrap_or_default(),
        max_field_bytes: within("max_field_bytes", asked.max_field_bytes.unwrap_or(64 << 10), 1..=4 << 20)?,
    };
    let wait = Duration::from_millis(within("wait_ms", asked.wait_ms.unwrap_or(0), 0..=20_000)?);
    let cursor = asked.cursor(existing(&*node, &name)?.1).map_err(AdminError::Invalid)?;
    let (_turn, kafka) = (turn(&READING).await?, peers::kafka(&*node)?);
    caller.check_bytes(&*node, QuotaKind::FetchBytes)?;
    let page = records::read::read(&kafka, &name, cursor, shape, wait).await?;
    let fields = page.records.iter().flat_map(|record| [record.key_bytes, record.value_bytes]).flatten();
    let headers = page.records.iter().filter(|record| !record.headers.is_empty());
    let headers = headers.map(|record| serde_json::to_vec(&record.headers).map_or(0, |shown| shown.len()));
    let bytes = fields.chain(headers).sum();
    caller.charge_bytes(&*node, QuotaKind::FetchBytes, bytes);
    Ok(Json(page))
}

/// A change that has failed in part still tells of each part.
fn in_parts<T>((result, failure): (T, Option<AdminError>)) -> (StatusCode, Json<T>) {
    (failure.map_or(StatusCode::OK, |failure| failure.status()), Json(result))
}

/// Writes up to 1,000 records. An answer other than 200 has `records` too, if any were sent.
#[utoipa::path(post, path = "/api/v1/topics/{name}/records", params(("name" = String, Path)),
    request_body = ProduceRecords, responses(
    (status = 200, description = "All were acknowledged", body = Produced),
    (status = 404, description = "There is no such topic or partition", body = Problem),
    (status = 429, description = "The caller is over a quota", body = Problem),
))]
async fn produce_records<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<(StatusCode, Json<Produced>), Failure> {
    writable(&*node, &name)?;
    let _turn = turn(&PRODUCING).await?;
    caller.check_bytes(&*node, QuotaKind::ProduceBytes)?;
    caller.charge_bytes(&*node, QuotaKind::ProduceBytes, request.body().size_hint().lower() as usize);
    let Body(asked) = Body::from_request(request, &()).await?;
    Ok(in_parts(records::write::produce(&peers::kafka(&*node)?, &name, asked).await?))
}

/// Deletes the records before an offset, for good.
#[utoipa::path(post, path = "/api/v1/topics/{name}/delete-records", params(("name" = String, Path)),
    request_body = DeleteRecords, responses(
    (status = 200, description = "Where each log starts now, or would", body = RecordsDeleted),
    (status = 404, description = "There is no such topic or partition", body = Problem),
    (status = 409, description = "The topic's cleanup.policy lacks delete", body = Problem),
))]
async fn delete_records<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(name): Path<String>,
    Body(asked): Body<DeleteRecords>,
) -> Result<(StatusCode, Json<RecordsDeleted>), Failure> {
    writable(&*node, &name)?;
    Ok(in_parts(records::write::delete(&peers::kafka(&*node)?, &name, asked).await?))
}
