//! The forms in which a record is printed.

use std::io::{self, Write};

use highwater_protocol::batch::{Record, RecordHeader};

use crate::places::spell_time;
use crate::record_json::{Data, JsonRecord};
use crate::untrusted::escape;

/// What Kafka's console consumer prints for an absent key or value.
const NULL: &[u8] = b"null";

/// A record, and where it is from.
pub struct Consumed<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub record: Record<'a>,
    pub headers: Vec<RecordHeader<'a>>,
}

#[derive(Clone)]
pub enum Format {
    /// Keys and values are written byte for byte.
    Pattern(Vec<Piece>),
    /// For people. Nothing in it can break the line or drive the terminal.
    Verbose,
    Json,
}

#[derive(Clone)]
pub enum Piece {
    Text(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Time,
    Key,
    Value,
    Headers,
}

impl Format {
    pub fn plain(key_separator: Option<String>) -> Self {
        let key = key_separator.map(|separator| [Piece::Key, Piece::Text(separator)]);
        let value = [Piece::Value, Piece::Text("\n".into())];
        Self::Pattern(key.into_iter().flatten().chain(value).collect())
    }

    pub fn parse(written: &str) -> Result<Self, String> {
        let (mut letters, mut pieces) = (written.chars(), Vec::new());
        while let Some(letter) = letters.next() {
            let next = matches!(letter, '%' | '\\').then(|| letters.next());
            pieces.push(match (letter, next) {
                (_, None) => Piece::Text(letter.into()),
                ('%', Some(Some('t'))) => Piece::Topic,
                ('%', Some(Some('p'))) => Piece::Partition,
                ('%', Some(Some('o'))) => Piece::Offset,
                ('%', Some(Some('T'))) => Piece::Timestamp,
                ('%', Some(Some('d'))) => Piece::Time,
                ('%', Some(Some('k'))) => Piece::Key,
                ('%', Some(Some('v' | 's'))) => Piece::Value,
                ('%', Some(Some('h'))) => Piece::Headers,
                ('\\', Some(Some('n'))) => Piece::Text("\n".into()),
                ('\\', Some(Some('r'))) => Piece::Text("\r".into()),
                ('\\', Some(Some('t'))) => Piece::Text("\t".into()),
                (_, Some(Some(next))) if next == letter => Piece::Text(letter.into()),
                (_, Some(next)) => {
                    return Err(format!(
                        r"{letter}{} means nothing; use %t %p %o %T %d %k %v %h %% \n \r \t \\",
                        String::from_iter(next)
                    ));
                }
            });
        }
        Ok(Self::Pattern(pieces))
    }

    pub fn write(&self, output: &mut impl Write, consumed: &Consumed<'_>) -> io::Result<()> {
        match self {
            Self::Pattern(pieces) => pieces.iter().try_for_each(|it| it.write(output, consumed)),
            Self::Verbose => writeln!(output, "{}", escape(&verbose(consumed))),
            Self::Json => writeln!(output, "{}", escape(&json(consumed)?)),
        }
    }
}

impl Piece {
    fn write(&self, output: &mut impl Write, consumed: &Consumed<'_>) -> io::Result<()> {
        let record = &consumed.record;
        match self {
            Self::Text(text) => output.write_all(text.as_bytes()),
            Self::Topic => output.write_all(consumed.topic.as_bytes()),
            Self::Partition => write!(output, "{}", consumed.partition),
            Self::Offset => write!(output, "{}", record.offset),
            Self::Timestamp => write!(output, "{}", record.timestamp),
            Self::Time => output.write_all(spell_time(record.timestamp).as_bytes()),
            Self::Key => output.write_all(record.key.unwrap_or(NULL)),
            Self::Value => output.write_all(record.value.unwrap_or(NULL)),
            Self::Headers => {
                let headers = consumed.headers.iter();
                let pairs = headers.map(|&(name, value)| [name, value.unwrap_or(NULL)].join(&b'='));
                output.write_all(&Vec::from_iter(pairs).join(&b','))
            }
        }
    }
}

fn verbose(consumed: &Consumed<'_>) -> String {
    let shown = |bytes: Option<&[u8]>| match bytes.map(|it| (it, str::from_utf8(it))) {
        None => "null".to_owned(),
        Some((_, Ok(text))) => format!("{text:?}"),
        Some((bytes, Err(_))) => format!("\"{}\"", bytes.escape_ascii()),
    };
    let record = &consumed.record;
    let mut line = format!(
        "{}-{}  offset {}  {}  key {}  value {}",
        consumed.topic,
        consumed.partition,
        record.offset,
        spell_time(record.timestamp),
        shown(record.key),
        shown(record.value)
    );
    for &(name, value) in &consumed.headers {
        line += &format!("  header {}={}", shown(Some(name)), shown(value));
    }
    line
}

fn json(consumed: &Consumed<'_>) -> serde_json::Result<String> {
    let record = &consumed.record;
    serde_json::to_string(&JsonRecord {
        topic: Some(consumed.topic.into()),
        partition: Some(consumed.partition),
        offset: Some(record.offset.0),
        timestamp: Some(record.timestamp),
        key: record.key.map(Data::from),
        value: record.value.map(Data::from),
        headers: consumed.headers.iter().map(|&it| it.into()).collect(),
    })
}
