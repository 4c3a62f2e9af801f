//! Logs, on standard error, as text or JSON. An entry is one line, whatever text from outside it holds.

use std::fmt;
use std::io::{self, IsTerminal};

use clap::ValueEnum;
use highwater_admin::escape;
use highwater_admin::events::METADATA_TARGET;
use highwater_controller::QUIET_DEPENDENCIES;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields, JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, Registry};

use crate::args::Usage;
use crate::output;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    // A variable that is set to nothing counts as unset.
    #[value(alias = "")]
    Text,
    Json,
}

/// A server tells what it does. Any other command only warns, and `dev` does not narrate its own start and stop.
pub fn start(format: Format, is_server: bool) -> Result<(), Usage> {
    let chosen = std::env::var("HIGHWATER_LOG").unwrap_or_default();
    let default = if is_server || !chosen.is_empty() { String::new() } else { format!("{METADATA_TARGET}=off") };
    let level = if is_server { "info" } else { "warn" };
    // Of two directives for one target, the later counts.
    let directives = [level, QUIET_DEPENDENCIES, &default, &chosen].join(",");
    let filter = EnvFilter::builder().parse(directives).map_err(|_| {
        Usage(format!("HIGHWATER_LOG is {chosen:?}; expected a level or TARGET=LEVEL, such as info,openraft=debug"))
    })?;
    let colours = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::registry().with(layer(format, io::stderr, colours, !chosen.is_empty())).with(filter).init();
    Ok(())
}

fn layer<W>(format: Format, sink: W, colours: bool, targets: bool) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a failed write to standard error on standard error would panic.
    let layer = tracing_subscriber::fmt::layer().with_writer(sink).log_internal_errors(false);
    match format {
        Format::Text => {
            let field = format::debug_fn(|line, field, value| {
                let text = output::escape(format!("{value:?}").as_bytes(), "");
                if field.name() == "message" { line.write_str(&text) } else { write!(line, "{field}={text}") }
            });
            layer.with_ansi(colours).with_target(targets).fmt_fields(field.delimited(" ")).boxed()
        }
        Format::Json => layer.with_ansi(false).fmt_fields(JsonFields::new()).event_format(Json).boxed(),
    }
}

/// JSON itself escapes only some of the characters that steer a terminal.
struct Json;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Json {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = String::new();
        let json = format::format().json().flatten_event(true).with_current_span(false).with_span_list(false);
        json.format_event(context, Writer::new(&mut line), event)?;
        writeln!(out, "{}", escape::json_line(line.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORGERY: &str = "g\"}\n2026-01-01T00:00:00Z ERROR forged\r\x1b[2J\u{9b}\u{202e}";

    fn logged(format: Format) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::registry().with(layer(format, file.reopen().unwrap(), false, false));
        tracing::subscriber::with_default(logger, || tracing::warn!(client = %FORGERY, "group {FORGERY} left"));
        let text = std::fs::read_to_string(file).unwrap();
        let line = text.strip_suffix('\n').unwrap();
        assert!(!line.contains(escape::steers), "{line:?}");
        line.into()
    }

    #[test]
    fn text_from_outside_cannot_start_a_line_or_steer_a_terminal() {
        assert!(logged(Format::Text).contains(r#" WARN group g"}\n2026-01-01T00:00:00Z ERROR forged\r\u{1b}[2J"#));
        let entry: serde_json::Value = serde_json::from_str(&logged(Format::Json)).unwrap();
        assert_eq!(
            [&entry["level"], &entry["client"], &entry["message"]],
            ["WARN", FORGERY, &format!("group {FORGERY} left")]
        );
    }
}
