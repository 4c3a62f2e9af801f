//! Serves the console's files, which are part of the binary. The console is a client of the public HTTP API alone.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

static FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");
/// Each problem links to its runbook, which must be at hand on a closed network too.
const RUNBOOKS: &str = include_str!("../../../docs/runbooks.md");

/// Nothing but our own files runs or loads, and with Trusted Types required and no policy allowed, the browser refuses
/// to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

struct Asset {
    content: &'static [u8],
    content_type: &'static str,
    etag: String,
}

static ASSETS: LazyLock<HashMap<String, Asset>> = LazyLock::new(|| {
    let (mut files, mut folders) = (vec![("runbooks.md".to_owned(), RUNBOOKS.as_bytes())], vec![&FOLDER]);
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        files.extend(folder.files().map(|file| (file.path().display().to_string(), file.contents())));
    }
    files.into_iter().filter_map(|(path, content)| Some((path.clone(), Asset::new(&path, content)?))).collect()
});

impl Asset {
    /// `None` for what a browser has no use for, such as the type declarations.
    fn new(path: &str, content: &'static [u8]) -> Option<Self> {
        let content_type = match path.rsplit_once('.')?.1 {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "md" => "text/markdown; charset=utf-8",
            "svg" => "image/svg+xml",
            _ => return None,
        };
        let mut hasher = DefaultHasher::new();
        hasher.write(content);
        Some(Self { content, content_type, etag: format!("\"{:016x}\"", hasher.finish()) })
    }

    /// A proxy that compresses the answer marks its tag as weak.
    fn is_cached_by(&self, request: &HeaderMap) -> bool {
        let lists = request.get_all(header::IF_NONE_MATCH).iter().filter_map(|list| list.to_str().ok());
        lists.flat_map(|list| list.split(',')).any(|tag| tag.trim().trim_start_matches("W/") == self.etag)
    }
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/", get(async |request: HeaderMap| answer("index.html", &request)))
        .route("/console/{*path}", get(async |Path(path): Path<String>, request: HeaderMap| answer(&path, &request)))
}

fn answer(path: &str, request: &HeaderMap) -> Response {
    let Some(asset) = ASSETS.get(path) else {
        return (StatusCode::NOT_FOUND, "the console has no such file\n").into_response();
    };
    // The browser asks before each use, so that it never mixes the files of two releases after an upgrade.
    let headers = [
        (header::CONTENT_TYPE, asset.content_type),
        (header::ETAG, &asset.etag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    if asset.is_cached_by(request) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, asset.content).into_response()
    }
}
