// Draws status.json once a second. Parties choose some of its text, so everything
// goes into the page as a text node, and nothing is ever parsed as HTML.

const SLOTS = 60; // seconds in each party's chart
let histories = new Map(); // by job and rank: [hub's clock, delay so far], oldest first

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A picture is `width` units wide and 1 high, stretched to fit. Each box is [x, width, height].
function picture(className, label, width, boxes) {
  const d = boxes.map(([x, w, h]) => `M${x} 1h${w}v${-h}h${-w}z`).join("");
  const attributes = { class: className, role: "img", "aria-label": label, viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none" };
  return svg("svg", attributes, svg("path", { d }));
}

// Each column is the share of one interval for which the party kept others waiting.
function recent(samples) {
  const now = samples.at(-1)[0];
  const boxes = samples.slice(1).map(([time, delay], i) => {
    const [before, earlier] = samples[i];
    const share = Math.min(1, Math.max(0, (delay - earlier) / (time - before)));
    return [SLOTS - (now - before), time - before - 0.2, share || 0];
  });
  return picture("recent", "waiting in the last minute", SLOTS, boxes);
}

function remember(view) {
  const next = new Map();
  for (const job of view.Jobs ?? []) {
    for (const party of job.Parties) {
      const key = `${party.Rank} ${job.ID}`;
      party.samples = [...(histories.get(key) ?? []).slice(-SLOTS), [view.Seconds, party.DelaySeconds]];
      next.set(key, party.samples);
    }
  }
  histories = next;
}

const jobName = (name) => (name ? el("bdi", "name", name) : el("span", "unnamed", "unnamed job"));

function table(headings, rows) {
  const head = el("thead", "", el("tr", "", ...headings.map((heading) => el("th", "", heading))));
  return el("table", "", head, el("tbody", "", ...rows));
}

function partyRow(party) {
  const share = `${Math.round(100 * party.Share)}%`;
  const returns = party.Reconnections > 0 && `reconnected ${party.Reconnections}×`;
  return el("tr", party.Tone,
    el("td", "party", el("bdi", "name", party.Name), el("small", "", `rank ${party.Rank}`, party.Address && ` · ${party.Address}`)),
    el("td", "", el("span", "state", party.State), el("small", "", returns)),
    el("td", "", picture("total", `${share} of the job's time`, 1, [[0, party.Share, 1]]), el("small", "", `${party.Delay} · ${share} of the job`)),
    el("td", "", recent(party.samples)),
    el("td", "traffic", party.Traffic));
}

function jobCard(job) {
  const masking = job.Masked ? el("span", "tag", "secure aggregation") : el("span", "tag warning", "not masked");
  return el("section", `job ${job.Tone}`,
    el("header", "", el("h2", "", jobName(job.Name)), masking, el("span", "facts", job.Facts)),
    el("p", "headline", el("strong", "", job.Headline), el("span", "", job.Call)),
    table(["Party", "State", "Kept others waiting", "Last minute", "Traffic"], job.Parties.map(partyRow)),
    job.Others && el("p", "others", job.Others));
}

function endedRow(job) {
  return el("tr", job.Failure ? "bad" : "good",
    el("td", "party", jobName(job.Name), el("small", "", `roster ${job.Roster}`)),
    el("td", "", el("span", "state", job.Failure ? "failed" : "finished")),
    el("td", "when", job.When, el("small", "", `after ${job.Took}`)),
    el("td", "cause", job.Failure));
}

function rosterRow(roster) {
  return el("tr", "",
    el("td", "", el("code", "", roster.Fingerprint)),
    el("td", "", roster.Parties),
    el("td", "", roster.Online || "none", el("small", "", roster.Offline && `not online: ${roster.Offline}`)));
}

function draw(view) {
  const totals = view.Totals.map(([label, value]) => el("div", "", el("dt", "", label), el("dd", "", value)));
  return el("main", "",
    el("header", "", el("div", "", el("h1", "", "fedcomm hub"), el("small", "", `${view.Version} · up ${view.Uptime}`)), el("dl", "", ...totals)),
    el("div", "jobs", ...(view.Jobs?.map(jobCard) ?? [el("section", "empty", "No job is running. One appears here when its first party joins.")])),
    el("div", "", view.Ended && el("section", "ended", el("h2", "", "Recently ended"), table(["Job", "Outcome", "When", "Cause"], view.Ended.map(endedRow)))),
    el("section", "rosters", el("h2", "", "Rosters"), table(["Fingerprint", "Parties", "Agents online"], (view.Rosters ?? []).map(rosterRow))));
}

// Changes only what differs, so that selected text and scroll positions survive.
function update(old, next) {
  if (old.isEqualNode(next)) return;
  if (!old.hasChildNodes() || old.childNodes.length !== next.childNodes.length || !old.cloneNode().isEqualNode(next.cloneNode())) {
    old.replaceWith(next);
    return;
  }
  const children = [...next.childNodes];
  [...old.childNodes].forEach((child, i) => update(child, children[i]));
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(5000) });
    const view = await response.json();
    remember(view);
    update(document.querySelector("main"), draw(view));
    const waiting = view.Jobs?.filter((job) => job.Tone !== "good").length;
    document.title = waiting ? `(${waiting} waiting) fedcomm hub` : "fedcomm hub";
    stale.hidden = true;
  } catch {
    if (stale.hidden) stale.textContent = `The hub has not answered since ${new Date().toLocaleTimeString()}. What follows is out of date.`;
    document.title = "(no answer) fedcomm hub";
    stale.hidden = false;
  }
  setTimeout(refresh, 1000);
}

refresh();
