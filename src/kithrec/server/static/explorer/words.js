// Plain words for the API's codes.

// A name, and what it does. The page offers them in this order.
export const STRATEGIES = {
  "fair": ["Something for everyone", "Each next title adds most to the group's satisfaction. Members who have got less so far count for more."],
  "product": ["Common ground", "The titles that all are likeliest to choose. A lone taste can lose out."],
  "average": ["Best overall", "The highest mean score. A majority can fill the list."],
  "least-misery": ["Nobody minds", "Each title is judged by the member who likes it least."],
  "borda": ["Ranked vote", "Each member ranks every title, and higher places earn more points."],
  "gfar": ["A find for each", "Raises the number of members who are likely to find something."],
  "ep-fuzzda": ["Equal shares", "Each next title earns credit only up to each member's equal share of the list's worth."],
  "sp-greedy": ["A top title each", "Gives as many members as it can a title near their own top."],
  "ef-greedy": ["No envy", "Gives as many members as it can a title that suits them more than the others."],
  "greedy-lm": ["Lift the lowest", "Balances the group's mean against the member who has got least."],
  "greedy-var": ["Even it out", "Balances the group's mean against the gaps between members."],
  "acg": ["Regulars and rest", "The most active members and the others each make an order, and the two are merged."],
  "usrg": ["Nominations", "In each round every member nominates a title, and those that suit all best go first."],
  "coagr": ["Coalitions", "Groups of like-minded members share the places by their size."],
  "nigr": ["Friends' sway", "The mean score, plus a bonus for the titles that friends would settle on together."],
  "gtbt": ["Trusted voices", "An average in which trusted members count for more."],
};
export const EVERYDAY_STRATEGIES = ["fair", "product", "average", "least-misery", "borda"];

// For each `exclude_seen`: its label, and the titles that a member's places then count.
export const NOVELTIES = {
  any: { label: "Titles new to everyone", among: "titles new to the whole group" },
  all: { label: "Titles new to someone", among: "titles new to them" },
  none: { label: "All titles, even repeats", among: "all titles" },
};

export const RELATIONS = { "=": "is", "!=": "is not", ">=": "is at least", "<=": "is at most" };

// "Ana, Ben and Cleo", or "Ana, Ben, Cleo and 4 more".
export function inWords(names, most = 3) {
  const shown = names.length > most + 1 ? [...names.slice(0, most), `${names.length - most} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

export const titleOf = ({ item, title, detail }) => `${title ?? item}${detail ? ` · ${detail}` : ""}`;

export const quoted = (text) => `“${text}”`;
