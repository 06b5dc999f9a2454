//! Counts and lists, as the messages about a model have them.

/// For a noun whose plural ends in "s".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Up to `most` of the items, and how many others there are.
pub fn first_few(items: &[String], most: usize) -> String {
    let named = items[..items.len().min(most)].join(", ");
    if items.len() > most { format!("{named} and {} more", items.len() - most) } else { named }
}
