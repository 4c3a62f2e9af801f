import { h } from "../core/dom.js";

/** Strokes on a grid of 24. */
const PATHS = {
  logo: "M2 5h20M2 13q5-5 10 0t10 0M2 20q5-5 10 0t10 0",
  overview: "M4 4h6.5v16H4zM13.5 4H20v16h-6.5z",
  brokers: "M4 4.5h16v6H4zM4 13.5h16v6H4zM7.5 7.5h.01M7.5 16.5h.01",
  topics: "M4 6h16M4 12h11M4 18h14",
  groups: "M4 12h5M9 12c4 0 3-6.5 7-6.5h4M9 12h11M9 12c4 0 3 6.5 7 6.5h4",
  transactions: "M8 4H4.5v16H8M16 4h3.5v16H16M8.5 12.3l2.5 2.4 4.5-5",
  quorum: "M12 3a2.5 2.5 0 1 0 .01 0M5 15.5a2.5 2.5 0 1 0 .01 0M19 15.5a2.5 2.5 0 1 0 .01 0M10.5 8l-4 7.5M13.5 8l4 7.5M8 18h8",
  balance: "M12 4v16M8 20h8M5 7h14M5 7l-3 7q3 2.5 6 0zM19 7l-3 7q3 2.5 6 0z",
  events: "M12 3a9 9 0 1 0 .01 0M12 7.5V12l3 2",
  doctor: "M3 12h4l2.5-7 5 14 2.5-7h4",
  search: "M10.5 4a6.5 6.5 0 1 0 .01 0M15.5 15.5L20 20",
  good: "M12 3a9 9 0 1 0 .01 0M8 12.3l2.8 2.7L16 9.5",
  warn: "M12 4l9.5 16h-19zM12 10.5v4M12 17.2h.01",
  bad: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM9 9l6 6M15 9l-6 6",
  info: "M12 3a9 9 0 1 0 .01 0M12 11v5.5M12 7.7h.01",
  idle: "M12 3a9 9 0 1 0 .01 0M8.5 12h7",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
  down: "M6 9.5l6 6 6-6",
  up: "M6 14.5l6-6 6 6",
  arrow: "M5 12h14M13.5 6.5L19 12l-5.5 5.5",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13L18.5 12z",
  user: "M12 4a4 4 0 1 0 .01 0M4.5 20.5q1-5.5 7.5-5.5t7.5 5.5",
  lock: "M5.5 10.5h13v10h-13zM8 10.5V8a4 4 0 0 1 8 0v2.5M12 14.5v2",
  leave: "M10 4H5v16h5M10 12h10M16 7.5l4.5 4.5-4.5 4.5",
  theme: "M12 3a9 9 0 1 0 .01 0M12 7a5 5 0 0 1 0 10zM14 9v6",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}
