//! A paged list, read again at the price of what has changed.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde::de::DeserializeOwned;

use super::{
    client::{Client, Error, Turn},
    wire,
};

const PAGE_SIZE: usize = 100;
/// Far past any list of GitHub's: a group holds at most 10,000 runners.
const MAX_PAGES: usize = 500;

/// The last reading of a list. It is cheap to clone.
#[derive(Clone)]
pub struct Pages<T>(Vec<Page<T>>);

#[derive(Clone)]
struct Page<T> {
    etag: Option<HeaderValue>,
    items: Arc<[T]>,
    has_next: bool,
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Pages<T> {
    /// A list can shift between two pages, so an item may come twice.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(|page| page.items.iter())
    }

    /// How many requests a reading takes.
    pub fn cost(&self) -> u32 {
        self.0.len().max(1) as u32
    }

    /// A first reading, as [`reread`](Self::reread).
    pub async fn read<W: DeserializeOwned>(
        client: &Client,
        path: &str,
        convert: impl Fn(W) -> Option<T>,
    ) -> Result<Self, Error> {
        Self::default().reread(client, client.book_read(), path, convert).await
    }

    /// Reads the whole list at `path`, which ends in `?` or `&`, keeping what `convert` returns.
    pub async fn reread<W: DeserializeOwned>(
        &self,
        client: &Client,
        turn: Turn,
        path: &str,
        convert: impl Fn(W) -> Option<T>,
    ) -> Result<Self, Error> {
        let (mut pages, mut turn) = (Vec::<Page<T>>::new(), Some(turn));
        while pages.last().is_none_or(|page| page.has_next) {
            // Our own numbers, not the link's address, which a proxy in front of GitHub can get wrong.
            let path = format!("{path}per_page={PAGE_SIZE}&page={}", pages.len() + 1);
            if pages.len() == MAX_PAGES {
                return Err(Error::NoAnswer {
                    call: format!("GET {path}"),
                    cause: "the list has no end".into(),
                });
            }
            let known = self.0.get(pages.len());
            let turn = turn.take().unwrap_or_else(|| client.book_read());
            let reply = client.read(turn, &path, known.and_then(|page| page.etag.as_ref())).await?;
            let has_next = reply.header("link").is_some_and(|link| link.contains("rel=\"next\""));
            pages.push(match known {
                Some(known) if reply.status == StatusCode::NOT_MODIFIED => {
                    Page { has_next: has_next || known.has_next, ..known.clone() }
                }
                _ => {
                    let wire::Page { items, total_count } = reply.json::<wire::Page<W>>()?;
                    // Without a total, a full page keeps its ETag when another comes to follow it.
                    let has_next = has_next || (total_count.is_none() && items.len() == PAGE_SIZE);
                    Page {
                        etag: reply.etag(),
                        items: items.into_iter().filter_map(&convert).collect(),
                        has_next,
                    }
                }
            });
        }
        Ok(Self(pages))
    }
}
