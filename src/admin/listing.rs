//! The options that every list takes: a filter by name, sorting, paging and a choice of columns.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::call::{Call, Failure, Reply, add_list, json, json_bytes, write_list};
use crate::topology::Pattern;

const PAGE_SIZE_DEFAULT: usize = 100;
const PAGE_SIZE_MAX: usize = 500;

/// A list between its two steps. In between, the caller can fetch details of only the items that are left.
pub struct Listing<'a> {
    call: &'a Call,
    /// The page's number and size.
    page: Option<(usize, usize)>,
    /// The field to sort by, if that needs the details.
    sort: Option<&'a str>,
    total: usize,
    filtered: usize,
}

impl<'a> Listing<'a> {
    /// Drops the items that cannot be in the answer. They come in their default order.
    pub fn narrow<T>(call: &'a Call, items: &mut Vec<T>, name: impl Fn(&T) -> &[u8]) -> Result<Self, Failure> {
        let total = items.len();
        if let Some(filter) = call.query.get("name").filter(|filter| !filter.is_empty()) {
            let filter = if call.flag("use_regex") { filter.into() } else { fancy_regex::escape(filter) };
            let filter = Pattern::new(&format!("(?i){filter}"))?;
            let verdicts: Vec<_> = items.iter().map(|item| filter.try_match(name(item))).collect::<Result<_, _>>()?;
            let mut verdicts = verdicts.into_iter();
            items.retain(|_| verdicts.next() == Some(true));
        }
        let sort = call.query.get("sort").map(String::as_str).filter(|field| !field.is_empty());
        let by_name = sort == Some("name") && items.iter().any(|item| !name(item).is_empty());
        let listing = Self { call, page: page(call)?, sort: sort.filter(|_| !by_name), total, filtered: items.len() };
        if by_name {
            items.sort_by(|a, b| name(a).cmp(name(b)));
        }
        if listing.sort.is_none() {
            listing.cut(items)?;
        }
        Ok(listing)
    }

    /// Whether the answer shows, or is sorted by, this field or a part of it.
    pub fn needs(&self, field: &str) -> bool {
        let is_shown =
            self.call.query.get("columns").is_none_or(|columns| columns.is_empty() || columns.contains(field));
        is_shown || self.sort.is_some_and(|sort| sort.starts_with(field))
    }

    fn cut<T>(&self, items: &mut Vec<T>) -> Result<(), Failure> {
        if self.call.flag("sort_reverse") {
            items.reverse();
        }
        if let Some((page, size)) = self.page {
            let (start, len) = ((page - 1).saturating_mul(size), self.filtered);
            if page > 1 && start >= len {
                return Err(format!("Page out of range, page: {page} page size: {size}, len: {len}").into());
            }
            items.drain(..start.min(items.len()));
            items.truncate(size);
        }
        Ok(())
    }

    pub fn finish<T>(self, items: &[T], render: impl Fn(&T) -> Value) -> Reply {
        let mut items: Vec<_> = items.iter().map(|item| (Value::Null, item)).collect();
        if let Some(field) = self.sort {
            let pointer = format!("/{}", field.replace('.', "/"));
            for (key, item) in &mut items {
                *key = render(item).pointer_mut(&pointer).map(Value::take).unwrap_or_default();
            }
            items.sort_by(|a, b| compare(&a.0, &b.0));
            self.cut(&mut items)?;
        }
        let (mut out, rendered) = (Vec::new(), items.iter().map(|(_, item)| columns(self.call, render(item))));
        if let Some((page, size)) = self.page {
            let counts = json!({
                "filtered_count": self.filtered, "item_count": items.len(), "page": page,
                "page_count": self.filtered.div_ceil(size), "page_size": size, "total_count": self.total,
            });
            out.extend(counts.to_string().bytes());
            add_list(&mut out, "items", rendered);
        } else {
            write_list(&mut out, rendered);
        }
        json_bytes(out)
    }
}

/// Puts items in their default order. If the answer is a page of that order, those behind it are left unsorted.
pub fn order<T>(call: &Call, items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let is_given = |option| call.query.get(option).is_some_and(|value| !value.is_empty());
    let is_plain = !is_given("name") && !is_given("sort") && !call.flag("sort_reverse");
    let end = page(call).ok().flatten().map(|(page, size)| page.saturating_mul(size));
    let head = match end.filter(|end| is_plain && *end < items.len()) {
        Some(end) => items.select_nth_unstable_by(end, &compare).0,
        None => items,
    };
    head.sort_unstable_by(compare);
}

/// Answers with a list that is complete already.
pub fn list(call: &Call, mut items: Vec<Value>) -> Reply {
    let listing = Listing::narrow(call, &mut items, |item| item["name"].as_str().unwrap_or_default().as_bytes())?;
    listing.finish(&items, Value::clone)
}

/// Answers with one object, if there is one.
pub fn one(call: &Call, item: Option<Value>) -> Reply {
    json(&columns(call, item.ok_or_else(Failure::not_found)?))
}

fn page(call: &Call) -> Result<Option<(usize, usize)>, String> {
    let Some(page) = call.query.get("page") else { return Ok(None) };
    let size = call.query.get("page_size").map_or(Ok(PAGE_SIZE_DEFAULT), |size| size.parse());
    match (page.parse(), size) {
        (Ok(page @ 1..), Ok(size @ 1..=PAGE_SIZE_MAX)) => Ok(Some((page, size))),
        _ => Err(format!("'page' must be at least 1, and 'page_size' from 1 to {PAGE_SIZE_MAX}")),
    }
}

fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::NEG_INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| a.as_str().cmp(&b.as_str()))
}

fn columns(call: &Call, mut item: Value) -> Value {
    if let Some(wanted) = call.query.get("columns").filter(|wanted| !wanted.is_empty()) {
        keep(&mut item, &wanted.split(',').collect::<Vec<_>>());
    }
    item
}

/// Keeps the fields that the dotted `paths` lead to.
fn keep(value: &mut Value, paths: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, paths)),
        Value::Object(fields) => fields.retain(|name, field| {
            let inner: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix('.')).collect();
            let is_whole = paths.contains(&name.as_str());
            if !is_whole && !inner.is_empty() {
                keep(field, &inner);
            }
            is_whole || !inner.is_empty()
        }),
        _ => {}
    }
}
