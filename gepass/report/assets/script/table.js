// Tables of any length, which are sorted by a click on a heading and drawn a part at a time.
import { html, replaceContent } from "page/dom";
import { number } from "page/format";

const FIRST_ROWS = 50;
const MORE_ROWS = 1000;
const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

/** `value` is what a column is sorted by, and what it shows unless there is a `cell`. */
export const column = (title, value, cell = (item) => value(item).toLocaleString("en")) => ({ title, value, cell });

function cellOf(content) {
  const cell = html("td", {}, content);
  const { length } = cell.textContent;
  cell.className = length > 14 ? "long" : length < 10 ? "word" : "";
  return cell;
}

/** `sort` is a column's title, after a minus sign for descending. `onSort` hears of a new one. */
export function table(items, columns, { sort = "", onSort } = {}) {
  const [head, body, foot] = [html("tr", {}), html("tbody", {}), html("p", {})];
  let sorted;

  function extend(count) {
    const start = body.children.length;
    for (const item of sorted.slice(start, start + count)) {
      body.append(html("tr", {}, columns.map(({ cell }) => cellOf(cell(item)))));
    }
    const rest = sorted.length - body.children.length;
    foot.hidden = !rest;
    more.textContent = `and ${number(rest)} more`;
  }

  function arrange() {
    const sign = sort.startsWith("-") ? -1 : 1;
    const by = columns.find(({ title }) => title && title === sort.replace(/^-/, ""));
    sorted = !by ? items : items.map((item) => [by.value(item), item])
      .sort(([a], [b]) => sign * compare(a, b)).map(([, item]) => item);
    columns.forEach((each, place) => {
      const order = each !== by ? "none" : sign < 0 ? "descending" : "ascending";
      head.children[place].setAttribute("aria-sort", order);
    });
    body.replaceChildren();
    extend(FIRST_ROWS);
  }

  function sortBy({ title, value }) {
    const [first, second] = typeof value(items[0]) === "number" ? [`-${title}`, title] : [title, `-${title}`];
    sort = sort === first ? second : first;
    onSort?.(sort);
    arrange();
  }

  if (!items.length) return html("p", {}, "None.");
  const more = foot.appendChild(html("button", { class: "plain", click: () => extend(MORE_ROWS) }));
  replaceContent(head, columns.map((each) =>
    html("th", {}, each.title ? html("button", { click: () => sortBy(each) }, each.title) : null)));
  arrange();
  const titled = columns.some(({ title }) => title);
  body.extendTo = (count) => extend(count - body.children.length);
  return html("div", {}, html("table", {}, titled ? html("thead", {}, head) : null, body), foot);
}
