/** @import { Found } from '../../../telemetry/status.ts' */
/** @import { StatusReport } from '../routes.ts' */
import { Chart, FIRST_OUTPUT_CHART, OUTCOME_CHART } from './charts.js';
import { find, update } from './dom.js';
import { showFigures, showPairs, showUnreachable, showUpstreams, showVerdict } from './health.js';
import { showFailures, showLive } from './requests.js';
import { queryOf, showFound } from './search.js';
import { showRequest } from './timeline.js';
import { duration, fullTime } from './words.js';

const REFRESH_MS = 2000;
const DEADLINE_MS = 8000;

const charts = [new Chart('#outcomes', OUTCOME_CHART), new Chart('#first-output', FIRST_OUTPUT_CHART)];
const box = /** @type {HTMLInputElement} */ (find('search input'));
const dialog = /** @type {HTMLDialogElement} */ (find('#request'));
/** @type {StatusReport | undefined} */
let latest;
let searched = '';
/** The request whose record is on show. It will not change, and stays even if the gateway forgets it. */
let settled = '';

/** The search and the request that the address names. */
function place() {
  const { q = '', request = '' } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { q, request };
}

/** @param {string} q */
function goTo(q) {
  location.hash = q && new URLSearchParams({ q }).toString();
}

/**
 * Gives nothing if the gateway does not answer.
 * @param {string} path
 * @returns {Promise<unknown>}
 */
function ask(path, query = {}) {
  return fetch(`${path}?${new URLSearchParams(query).toString()}`, { signal: AbortSignal.timeout(DEADLINE_MS) })
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => undefined);
}

async function loadStatus() {
  const status = /** @type {StatusReport | undefined} */ (await ask('status.json'));
  document.body.classList.toggle('stale', !status);
  if (!status) return showUnreachable(latest);
  latest = status;
  update(find('#clock'), [`${fullTime(status.now)} · up ${duration(status.now - status.started_at)}`]);
  for (const chart of charts) chart.show(status);
  for (const show of [showVerdict, showFigures, showUpstreams, showPairs, showLive, showFailures]) show(status);
}

async function loadSearch() {
  const { q } = place();
  box.value = searched = q;
  const query = queryOf(q);
  const found = q ? /** @type {Found | undefined} */ (await ask('requests.json', query)) : undefined;
  if (q !== place().q) return;
  showFound(query, found);
  find('#found').hidden = !q;
  find('#overview').hidden = Boolean(q);
}

async function loadRequest() {
  const { request: id } = place();
  if (!id) return dialog.close();
  if (id !== settled) {
    const found = /** @type {Found | undefined} */ (await ask('requests.json', { id }));
    if (id !== place().request) return;
    settled = found?.records.length ? id : '';
    showRequest(id, found);
  }
  if (!dialog.open) dialog.showModal();
}

async function refresh() {
  try {
    await Promise.all([loadStatus(), loadRequest()]);
  } finally {
    // A hidden tab gets no frames, so it stops asking.
    setTimeout(() => requestAnimationFrame(() => void refresh()), REFRESH_MS);
  }
}

addEventListener('hashchange', () => {
  if (place().q !== searched) void loadSearch();
  void loadRequest();
});
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target === box || dialog.open) return;
  event.preventDefault();
  box.select();
});
find('search form').addEventListener('submit', (event) => {
  event.preventDefault();
  if (box.value.trim() === searched) void loadSearch();
  else goTo(box.value.trim());
});
box.addEventListener('input', () => box.value === '' && goTo(''));
// Unlike a change of `location.hash`, this leaves the page scrolled as it is.
dialog.addEventListener('close', () => {
  const { q } = place();
  history.replaceState(null, '', q ? `#${new URLSearchParams({ q }).toString()}` : location.pathname);
});
find('#close').addEventListener('click', () => dialog.close());
// Browsers give the clipboard only to pages on loopback or behind TLS.
find('#copy').hidden = !isSecureContext;
find('#copy').addEventListener('click', () => {
  const address = new URL(`#${new URLSearchParams({ request: place().request }).toString()}`, location.href);
  void navigator.clipboard.writeText(address.href).then(() => update(find('#copy'), ['Copied']));
});
find('#copy').addEventListener('blur', () => update(find('#copy'), ['Copy link']));

void loadSearch();
void refresh();
