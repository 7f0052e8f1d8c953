// A panel for each balancer, as the node that carries its traffic sees it.

import {h} from './dom.js';
import {drainBackend} from './dialogs.js';
import {action, age, count, graph, head, scaled, state, table} from './parts.js';

export function balancers(view) {
  const graphs = new Map(view.graphs.map((g) => [`${g.pool} ${g.backend ?? ''}`, g]));
  const graphOf = (pool, backend = '') => graphs.get(`${pool} ${backend}`) ?? {rate: [], bytes: []};
  return view.status.balancers.map((b) => {
    const pool = view.pools.find((p) => p.name === b.name);
    const unit = {http: 'req', udp: 'flow'}[pool?.mode] ?? 'conn';
    // One scale for all its backends shows how evenly they are used.
    const tops = {};
    for (const kind of ['rate', 'bytes']) {
      tops[kind] = b.backends.reduce((top, backend) => Math.max(top, ...graphOf(b.name, backend.address)[kind]), 0);
    }
    const rows = b.backends.map((backend) => {
      const stats = pool?.backends.find((s) => s.address === backend.address);
      const {rate, bytes} = graphOf(b.name, backend.address);
      return {key: `${backend.name} ${backend.address}`, cells: [
        [h('b', backend.name), backend.backup && h('span.faint', ' backup'), backend.name !== backend.address && h('span.sub.mono', backend.address)],
        [state(backend.state), backend.since && h('span.faint.nowrap', ` for ${age(view, backend.since)}`), backend.reason && h('span.sub', backend.reason)],
        lastCheck(view, stats, backend),
        backend.connections,
        traffic(rate, tops.rate, `${scaled(rate.at(-1) ?? 0)} ${unit}/s`),
        traffic(bytes, tops.bytes, scaled(bytes.at(-1) ?? 0, 'B/s')),
        view.admin && backend.state !== 'removed' && (backend.state.startsWith('drain')
          ? action('Resume', `Resume ${backend.name} in ${b.name}`, () => drainBackend(b.name, backend, true))
          : action('Drain', `Drain ${backend.name} in ${b.name}`, () => drainBackend(b.name, backend, false))),
      ]};
    });
    const facts = [b.listen?.join(', '), pool?.mode, `on ${b.node}`, count(b.connections, 'client'), `${scaled(graphOf(b.name).rate.at(-1) ?? 0)} ${unit}/s`];
    return h('section.card.balancer', {'data-key': b.name, 'aria-label': `Balancer ${b.name}`},
      head([h('span.kind', 'Balancer '), b.name], h('span.faint', facts.filter(Boolean).join(' · '))),
      rows.length > 0 ? table(['Backend', 'State', 'Last check', 'Open', 'Rate', 'Traffic', 'Actions'], rows) : h('p.empty', 'It has no backend of its own.'));
  });
}

function lastCheck(view, stats, backend) {
  const last = stats?.last_check;
  if (!last) return h('span.faint', 'none yet');
  const ms = last.took_ns / 1e6;
  return [
    h('span.nowrap', `${stats.check} ${{'up': 'passed', 'other-role': 'answered'}[last.state] ?? 'failed'}`),
    h('span.sub.nowrap', `${ms.toFixed(ms < 10 ? 1 : 0)} ms, ${age(view, last.time)} ago`),
    last.reason && last.reason !== backend.reason && h('span.sub', last.reason),
  ];
}

function traffic(points, top, now) {
  return [graph(points, top, `The last two minutes; now ${now}`), h('span.sub.nowrap', now)];
}
