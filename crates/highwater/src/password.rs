//! Takes a password from a person or from a pipe. It is never an argument, which other users of the machine can read.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, bail, ensure};

use crate::args::Usage;

const MAX_BYTES: usize = 1024;

/// Asks twice on a terminal, without echo. Otherwise it takes the next line of standard input.
pub fn read(user: &str) -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let ask = |prompt: String| rpassword::prompt_password(prompt).context("cannot ask for a password");
        let first = ask(format!("Password for {user:?}: "))?;
        ensure!(first == ask("The same again: ".into())?, "the two passwords differ; nothing was changed");
        first
    } else {
        line(&mut io::stdin().lock()).context("cannot read a password from standard input")?
    };
    match password.len() {
        0 => bail!(Usage(format!("there is no password for {user:?}; type it, or pipe it in as one line"))),
        1..=MAX_BYTES => Ok(password),
        _ => bail!(Usage(format!("the password of {user:?} has more than {MAX_BYTES} bytes"))),
    }
}

/// Spaces count, and what an editor puts around a line does not.
fn line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.take(2 * MAX_BYTES as u64).read_line(&mut line)?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piped_password_keeps_its_spaces_and_loses_its_line_end() {
        let mut input = "\u{feff} é b \r\nlast".as_bytes();
        assert_eq!([(); 3].map(|()| line(&mut input).unwrap()), [" é b ", "last", ""]);
    }
}
