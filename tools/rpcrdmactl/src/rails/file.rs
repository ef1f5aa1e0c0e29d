// SPDX-License-Identifier: GPL-2.0

//! `/etc/rpcrdma/rails`, whose format is in docs/rails.md.

use super::{
    expand::{self, Surroundings},
    line::MAX_LINES,
    live::Listed,
};
use crate::refusal::{Refusal, Result};
use rustix::fs::{flock, FlockOperation};
use std::{
    fs,
    io::{self, Read, Write},
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// A file that has no `version` line is of this one.
const VERSION: &str = "1";

const MAX_SIZE: u64 = 1 << 20;

pub struct File {
    path: PathBuf,
    /// `None` if there is no such file.
    text: Option<String>,
    /// Whether it has bytes that are not text, which saving it would lose.
    is_garbled: bool,
}

fn version(line: &str) -> Option<String> {
    let mut words = expand::words(line);
    words
        .next()
        .filter(|word| word.eq_ignore_ascii_case("version"))?;
    Some(Vec::from_iter(words).join(" "))
}

/// The word that names a line's server, if it is such a line.
fn first_word(line: &str) -> Option<&str> {
    expand::words(line)
        .next()
        .filter(|_| version(line).is_none())
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        match fs::File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        {
            Ok(_) => Self::decode(path, &bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self {
                path: path.into(),
                text: None,
                is_garbled: false,
            }),
            Err(error) => Err(Refusal::of_file("read", path, &error)),
        }
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > MAX_SIZE {
            return Err(Refusal::new(
                "bad-file",
                format!("{} is larger than 1 MiB", path.display()),
            ));
        }
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
        let text = Some(text.replace("\r\n", "\n").replace('\r', "\n"));
        let file = Self {
            path: path.into(),
            text,
            is_garbled,
        };
        let is_unknown =
            |(_, line): &(usize, &str)| version(line).is_some_and(|named| named != VERSION);
        if let Some((number, _)) = file.numbered().find(is_unknown) {
            return Err(file.bad_line(
                number,
                format!("this rpcrdmactl knows only version {VERSION}"),
            ));
        }
        Ok(file)
    }

    pub fn exists(&self) -> bool {
        self.text.is_some()
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.text.iter().flat_map(|text| text.lines()))
    }

    /// The lines that list rails, with their numbers.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        self.numbered()
            .filter(|(_, line)| first_word(line).is_some())
    }

    fn bad_line(&self, number: usize, why: String) -> Refusal {
        let path = self.path.display();
        Refusal::new(
            "bad-line",
            format!("{path}, line {number}: {why}; nothing was changed"),
        )
    }

    pub fn expand(&self, host: &impl Surroundings) -> Result<Vec<Listed>> {
        let mut all = Vec::<(usize, Listed)>::new();
        for (number, text) in self.lines() {
            for line in expand::line(text, host).map_err(|why| self.bad_line(number, why))? {
                let server = line.server();
                if let Some((earlier, _)) = all.iter().find(|(_, other)| other.server() == server) {
                    let why =
                        format!("line {earlier} is for {server} too, and a server has one line");
                    return Err(self.bad_line(number, why));
                }
                if all.len() == MAX_LINES {
                    return Err(self.bad_line(
                        number,
                        format!("at most {MAX_LINES} servers can have rails"),
                    ));
                }
                all.push((number, line));
            }
        }
        Ok(all.into_iter().map(|(_, line)| line).collect())
    }

    /// Puts `new` in place of the line for `name`, whose addresses are `servers`, or at the end.
    /// Returns whether there was such a line. All other lines stay as they are.
    pub fn edit(
        path: &Path,
        name: &str,
        servers: &[IpAddr],
        new: Option<&str>,
        host: &impl Surroundings,
    ) -> Result<bool> {
        let path = &fs::canonicalize(path).unwrap_or(path.into());
        let failed = |error: io::Error| Refusal::of_file("write", path, &error);
        let folder = path
            .parent()
            .filter(|folder| *folder != Path::new(""))
            .unwrap_or(Path::new("."));
        let lock = fs::create_dir_all(folder)
            .and_then(|()| fs::File::open(folder))
            .map_err(failed)?;
        flock(&lock, FlockOperation::LockExclusive).map_err(|errno| failed(errno.into()))?;

        let file = Self::read(path)?;
        if file.is_garbled {
            let message = format!("{} is not UTF-8, so saving it would lose characters; convert it, or edit it yourself", path.display());
            return Err(Refusal::new("bad-file", message));
        }
        let is_replaced = |word: &str| {
            word.eq_ignore_ascii_case(name)
                || expand::servers(word, host)
                    .is_ok_and(|own| own.iter().any(|one| servers.contains(one)))
        };
        let (mut text, mut new, mut was_there) = (String::new(), new, false);
        for (_, line) in file.numbered() {
            if !first_word(line).is_some_and(is_replaced) {
                text += &format!("{line}\n");
                continue;
            }
            was_there = true;
            let comment = line
                .find('#')
                .map(|at| format!("  {}", &line[at..]))
                .unwrap_or_default();
            text.extend(new.take().map(|new| format!("{new}{comment}\n")));
        }
        text.extend(new.map(|new| format!("{new}\n")));
        if text != file.text.unwrap_or_default() {
            save(path, folder, &text).map_err(failed)?;
        }
        Ok(was_there)
    }
}

/// Replaces the file as a whole, or not at all.
fn save(path: &Path, folder: &Path, text: &str) -> io::Result<()> {
    let mode =
        fs::metadata(path).map_or(fs::Permissions::from_mode(0o644), |old| old.permissions());
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(mode)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
