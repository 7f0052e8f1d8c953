// The login, the theme, and the loop that keeps the page live.

import {csrf, get, post} from './api.js';
import {balancers} from './balancers.js';
import {addresses, kubernetes, nodes, summary, verdict, warnings} from './cluster.js';
import {toast} from './dialogs.js';
import {byId, h, render} from './dom.js';
import {events} from './events.js';
import {clock, mark, sentence} from './parts.js';
import {jobs} from './jobs.js';
import {replicas} from './replicas.js';

const pollEvery = 2000;

// Each panel draws into the element that has its name.
const panels = {summary, warnings, nodes, addresses, replicas, jobs, kubernetes, balancers};

let session; // missing while nobody is logged in
let view; // the last overview
let timer;
let round = 0; // only the latest request's answer counts

function draw() {
  const {status} = view;
  for (const [id, panel] of Object.entries(panels)) {
    render(byId(id), panel(view));
  }
  render(byId('events'), events(view, byId('filter').value));
  render(byId('cluster'), status.cluster);
  render(byId('source'), `live from ${status.node} · revision ${status.revision}`);
  render(byId('versions'), 'drover ', [...new Set(status.nodes.map((n) => n.version).filter(Boolean))].join(', '));
  render(byId('who'), `${session.user} · ${session.role}`);
  judge(verdict(status));
}

function judge({tone, words}) {
  render(byId('verdict'), h(`span.pill.${tone}`, mark(tone), words));
  document.title = [tone !== 'good' && words, view?.status.cluster, 'drover'].filter(Boolean).join(' · ');
}

// goStale makes sure that an old picture is never taken for the present.
function goStale(error) {
  render(byId('stale'), `${sentence(error.message)}. ${view ? `This is how things were at ${clock(view.time)}. ` : ''}Trying again…`);
  render(byId('source'));
  judge({tone: 'bad', words: 'No contact'});
}

async function poll() {
  clearTimeout(timer);
  const mine = ++round;
  let overview, failure;
  try {
    session ??= await get('session');
    overview = await get('overview');
  } catch (error) {
    failure = error;
  }
  if (mine !== round) return;
  if (failure?.status === 401) return showLogin(session ? 'Your session has ended.' : '');
  byId('gate').hidden = true;
  byId('board').hidden = false;
  byId('stale').hidden = !failure;
  byId('board').classList.toggle('stale', Boolean(failure));
  if (!document.hidden) timer = setTimeout(poll, failure ? pollEvery / 4 : pollEvery);
  if (failure) return goStale(failure);
  view = {...overview, admin: session.role === 'admin'};
  draw();
}

function showLogin(message) {
  clearTimeout(timer);
  round++;
  session = view = undefined;
  byId('dialog').close();
  for (const id of [...Object.keys(panels), 'events', 'dialog']) render(byId(id));
  byId('board').hidden = true;
  byId('gate').hidden = false;
  document.title = 'drover';
  render(byId('login-error'), message);
  byId('login').elements.user.focus();
}

byId('login').onsubmit = async (event) => {
  event.preventDefault();
  const {user, password} = event.target.elements;
  try {
    session = await post('login', {user: user.value.trim(), password: password.value, cookie: true});
    csrf.set(session.csrf);
    password.value = '';
    poll();
  } catch (error) {
    render(byId('login-error'), `${sentence(error.message)}.`);
    password.select();
  }
};

byId('logout').onclick = async () => {
  round++;
  clearTimeout(timer);
  const failure = await post('logout').then(() => null, (error) => error);
  if (failure && failure.status !== 401 && failure.status !== 409) { // the cookie is still there
    toast(`Not logged out: ${failure.message}.`);
    return poll();
  }
  csrf.clear();
  showLogin(failure?.status === 409 ? `${sentence(failure.message)}.` : '');
};

const themes = ['auto', 'light', 'dark'];

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId('theme').textContent = `Theme: ${theme}`;
  localStorage.setItem('theme', theme);
}

byId('theme').onclick = () => setTheme(themes[(themes.indexOf(document.documentElement.dataset.theme) + 1) % themes.length]);
byId('filter').oninput = () => view && render(byId('events'), events(view, byId('filter').value));
document.addEventListener('changed', () => session && poll());
document.addEventListener('visibilitychange', () => !document.hidden && byId('gate').hidden && poll());

setTheme(localStorage.getItem('theme') ?? 'auto');
if (csrf.get()) poll();
else showLogin('');
