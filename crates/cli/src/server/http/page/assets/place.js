// The view and its filters, which live in the URL's query and nowhere else.

export const asked = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function to(values) {
  const set = Object.entries(values).filter(([name, value]) => value != null && value !== "" && !(name === "page" && value === 1));
  return `?${new URLSearchParams(set)}`;
}

// This place with some changes. Any change but a turn of the page leads to the first page.
export const changed = (changes) => to({ ...Object.fromEntries(new URLSearchParams(location.search)), page: 1, cursor: "", ...changes });
