// The timeline: what happened and why, the latest first.

import {h} from './dom.js';
import {clock, mark, severityTones} from './parts.js';

// gather joins what several nodes say within a few seconds.
function gather(events) {
  const gathered = [];
  const latest = new Map();
  for (const e of events) {
    const what = JSON.stringify([e.kind, e.subject, e.message]);
    const same = latest.get(what);
    if (same && !same.nodes.includes(e.node) && Date.parse(e.time) - Date.parse(same.time) < 5000) {
      same.nodes.push(e.node);
    } else {
      gathered.push({...e, nodes: [e.node]});
      latest.set(what, gathered.at(-1));
    }
  }
  return gathered.reverse();
}

export function events(view, filter) {
  const words = filter.toLowerCase().split(/\s+/);
  const matches = (e) => words.every((word) => `${e.node} ${e.kind} ${e.subject ?? ''} ${e.message}`.toLowerCase().includes(word));
  const shown = gather(view.events.filter(matches));
  if (shown.length === 0) return h('p.empty', filter ? 'No event matches.' : 'Nothing has happened yet.');
  const today = new Date(view.time).toDateString();
  const day = (time) => new Date(time).toDateString() !== today && new Date(time).toLocaleDateString([], {month: 'short', day: 'numeric'}) + ' ';
  return h('ol', shown.map((e) => h('li', {'data-key': `${e.time} ${e.node} ${e.kind}`},
    mark(severityTones[e.severity] ?? 'idle'),
    h('div',
      h('p.about', h('b', e.kind.replaceAll('-', ' ')), ' ', e.subject, h('time', {datetime: e.time, title: e.time}, day(e.time), clock(e.time))),
      h('p.message', e.message, h('span.faint', ` —\u00a0${e.nodes.sort().join(', ')}`))))));
}
