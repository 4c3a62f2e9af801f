//! Cuts a page from a sorted list.

use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Page {
    /// How many to pass over.
    pub offset: Option<usize>,
    /// How many to give. Without it, all.
    pub limit: Option<usize>,
    /// Reverses the order.
    pub desc: Option<bool>,
}

impl Page {
    pub fn cut<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.desc == Some(true) {
            items.reverse();
        }
        items.into_iter().skip(self.offset.unwrap_or(0)).take(self.limit.unwrap_or(usize::MAX)).collect()
    }
}

/// Whether `name` holds `filter`, in any letter case.
pub(crate) fn matches(filter: Option<&str>, name: &str) -> bool {
    filter.is_none_or(|filter| name.to_lowercase().contains(&filter.to_lowercase()))
}
