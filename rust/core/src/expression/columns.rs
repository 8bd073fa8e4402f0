//! A view of items that are stored by rows or by columns.

use std::ops::Range;

/// A view of `count` items, each a list of numbers.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub(super) values: &'a [f64],
    pub(super) count: usize,
    pub(super) item_stride: usize,
    pub(super) column_stride: usize,
}

impl<'a> Columns<'a> {
    /// Items stored one after another, each `width` long.
    pub fn by_item(values: &'a [f64], width: usize) -> Self {
        Self { values, count: values.len() / width, item_stride: width, column_stride: 1 }
    }

    /// Columns stored one after another, each `count` long.
    pub fn by_column(values: &'a [f64], count: usize) -> Self {
        Self { values, count, item_stride: 1, column_stride: count }
    }

    /// A single item, which may be empty.
    pub fn one(values: &'a [f64]) -> Self {
        Self::by_column(values, 1)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get(&self, item: usize, column: usize) -> f64 {
        self.values[item * self.item_stride + column * self.column_stride]
    }

    /// The same items without their first columns.
    pub fn skipping(&self, columns: usize) -> Self {
        Self { values: &self.values[columns * self.column_stride..], ..*self }
    }

    /// The items in this range.
    pub fn slice(&self, items: Range<usize>) -> Self {
        let start = (items.start * self.item_stride).min(self.values.len());
        Self { values: &self.values[start..], count: items.len(), ..*self }
    }
}
