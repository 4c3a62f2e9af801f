// Chooses the page for the address, and draws it whenever something may have changed.

import { drawWith, h, redraw, render } from "./core/dom.js";
import { capital } from "./core/format.js";
import { tracking } from "./core/query.js";
import { href, route } from "./core/route.js";
import { followUser, mayOnCluster, session } from "./core/session.js";
import { plain } from "./core/text.js";
import { balancePage } from "./pages/balance/status.js";
import { brokerPage } from "./pages/broker.js";
import { brokersPage } from "./pages/brokers.js";
import { doctorPage } from "./pages/doctor.js";
import { eventsPage } from "./pages/events.js";
import { groupPage } from "./pages/group/group.js";
import { groupsPage } from "./pages/group/list.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { quorumPage } from "./pages/quorum.js";
import { runbookPage } from "./pages/runbook.js";
import { topicsPage } from "./pages/topic/list.js";
import { topicPage } from "./pages/topic/topic.js";
import { transactionsPage } from "./pages/transactions.js";
import { closeDialog, drawDialog, isDialogOpen } from "./parts/dialog.js";
import { openJump } from "./parts/jump.js";
import { pageHead } from "./parts/layout.js";
import { shell } from "./parts/shell.js";
import { empty, refused } from "./parts/states.js";

/** @import { Page } from "./parts/layout.js" */

const OF_THE_CLUSTER = ["overview", "brokers", "quorum", "balance", "doctor"];

/** @param {string} section @param {string | undefined} id @returns {Page} */
function page(section, id) {
  if (OF_THE_CLUSTER.includes(section) && !mayOnCluster("Describe")) {
    const title = capital(section);
    return { title, content: [pageHead({ title }), refused("This page takes the permission Describe on the cluster.")] };
  }
  switch (section) {
    case "overview": return overviewPage();
    case "brokers": return id ? brokerPage(id) : brokersPage();
    case "topics": return id ? topicPage(id) : topicsPage();
    case "groups": return id === undefined ? groupsPage() : groupPage(id);
    case "transactions": return transactionsPage();
    case "quorum": return quorumPage();
    case "balance": return balancePage();
    case "events": return eventsPage();
    case "doctor": return doctorPage();
    case "runbooks": return runbookPage(id);
  }
  const home = h("a.button", { href: href(["overview"]) }, "Go to the overview");
  return { title: "No such page", content: [pageHead({ title: "No such page" }), empty("Nothing is at this address", null, home)] };
}

const app = /** @type {Element} */ (document.getElementById("app"));
/** @type {string | undefined} */
let drawn;

/** @param {Api.Session} who @param {boolean} hasEnded */
function drawLogin(who, hasEnded) {
  closeDialog();
  const isNew = !app.querySelector(".login");
  render(app, loginPage(who, hasEnded));
  drawDialog();
  document.title = "Log in · Highwater";
  if (isNew) (app.querySelector("input") ?? app.querySelector("h1"))?.focus();
  drawn = "login";
}

drawWith(() => tracking(() => {
  const hasEnded = followUser();
  const { data: who, failure } = session();
  // Nothing else is asked until it is known whether that would be refused.
  if (!who && !failure) return render(app, null);
  if (failure?.status === 401) {
    const about = "This browser, or a proxy, sends a password that the node refuses. Restarting a browser makes it forget one.";
    return render(app, h("main.login", null, h("div.card", null, empty("Not logged in", about))));
  }
  if (who?.needs_login) return drawLogin(who, hasEnded);
  const { path } = route();
  const [section, key] = [path[0] || (mayOnCluster("Describe") ? "overview" : "topics"), JSON.stringify(path)];
  const focused = document.activeElement;
  const { title, content } = page(section, path[1]);
  render(app, shell(section, h("div.stack.page", { key }, content)));
  drawDialog();
  document.title = `${plain(title)} · Highwater`;
  const isNew = drawn !== undefined && drawn !== key;
  if (isNew) scrollTo(0, 0);
  // A screen reader announces the new page, and the keyboard goes on from its top. So too if what had the focus is gone.
  if (isNew || focused?.isConnected === false) document.querySelector("h1")?.focus({ preventScroll: true });
  drawn = key;
}));

addEventListener("hashchange", () => {
  closeDialog();
  redraw();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
  const isChord = event.ctrlKey || event.metaKey;
  if (isDialogOpen() || drawn === "login" || !(isChord ? event.key === "k" : event.key === "/" && !isTyping)) return;
  event.preventDefault();
  openJump();
});

document.addEventListener("selectionchange", () => {
  if (getSelection()?.isCollapsed) redraw();
});
