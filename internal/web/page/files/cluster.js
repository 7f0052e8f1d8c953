// The panels of the cluster itself: the summary, warnings, nodes and addresses.

import {h} from './dom.js';
import {drainNode, moveAddress, whatIf} from './dialogs.js';
import {action, age, count, head, link, mark, sentence, state, table, severityTones} from './parts.js';

// measures lists what the summary counts. Each names what is amiss, if anything is.
function measures({nodes, store, addresses, balancers, services}) {
  const measure = (title, word, good, all, faults, fine, grave = good === 0) => all > 0 && {
    title, value: good, of: ` of ${all} ${word}`,
    note: faults.length === 0 ? fine : faults[0] + (faults.length > 1 ? `, and ${faults.length - 1} more` : ''),
    tone: faults.length === 0 ? 'good' : grave ? 'bad' : 'warn',
  };
  const amiss = (items) => items.filter((item) => item.state !== 'up').map((item) => `${item.name} is ${item.state.replace('-', ' ')}`);
  const backends = balancers.flatMap((b) => b.backends).filter((b) => b.state !== 'removed' && b.state !== 'other-role');
  const unserved = balancers.filter((b) => b.backends.length > 0 && amiss(b.backends).length === b.backends.length);
  const backendFaults = [...amiss(backends), ...unserved.filter((b) => b.backends.every((s) => s.state === 'other-role')).map((b) => `${b.name} has none`)];
  const unheld = addresses.filter((a) => !a.holder).map((a) => `nobody holds ${a.name}`);
  const alone = nodes.length > 1 ? addresses.filter((a) => a.holder && !a.standbys?.length).map((a) => `${a.name} has no standby`) : [];
  const sum = (part) => services.reduce((total, s) => total + part(s), 0);
  const short = services.filter((s) => s.ready < s.wanted);
  return [
    measure('Nodes', 'up', nodes.length - amiss(nodes).length, nodes.length, amiss(nodes), 'all take part'),
    {
      title: 'Store', value: store.quorum ? 'Quorum' : 'No quorum', detail: store.summary,
      note: store.quorum ? `survives ${count(store.survives, 'failure')}` : 'nothing can be changed',
      tone: !store.quorum ? 'bad' : store.survives === 0 && store.voters > 1 ? 'warn' : 'good',
    },
    measure('Addresses', 'held', addresses.length - unheld.length, addresses.length, [...unheld, ...alone],
      nodes.length > 1 ? 'each has a standby' : 'by the only node', unheld.length > 0),
    measure('Backends', 'up', backends.length - amiss(backends).length, backends.length, backendFaults, `in ${count(balancers.length, 'balancer')}`, unserved.length > 0),
    measure('Replicas', 'ready', sum((s) => Math.min(s.ready, s.wanted)), sum((s) => s.wanted), short.map((s) => `${s.name} lacks ${s.wanted - s.ready}`),
      `in ${count(services.length, 'service')}`, short.some((s) => s.ready === 0)),
  ].filter(Boolean);
}

// distinct joins the warnings that several nodes have, and leaves out symptoms.
function distinct(warnings) {
  const alike = new Map();
  for (const w of warnings.filter((w) => !w.hidden_by)) {
    const key = `${w.code} ${w.message}`;
    alike.set(key, {...w, nodes: [...alike.get(key)?.nodes ?? [], w.node].filter(Boolean)});
  }
  return [...alike.values()];
}

export function verdict(status) {
  const tones = measures(status).map((m) => m.tone);
  const warned = distinct(status.warnings).length;
  const words = warned > 0 ? count(warned, 'warning') : 'Degraded';
  if (tones.includes('bad')) return {tone: 'bad', words};
  if (tones.includes('warn') || warned > 0) return {tone: 'warn', words};
  return {tone: 'good', words: 'All is well'};
}

export function summary({status}) {
  return measures(status).map((m) => h(`div.card.tile.${m.tone}`, {'data-key': m.title, title: m.detail},
    h('h2', m.title),
    h('p.value', m.value, h('span.faint', m.of)),
    h('p.note', mark(m.tone), h('span', m.note))));
}

// warnings gives a remedy once, after the last warning of its code.
export function warnings({status}) {
  const shown = distinct(status.warnings);
  return shown.length > 0 && h('ul.banner', {'aria-label': 'Warnings'}, shown.map((w, i) => h('li',
    mark(severityTones[w.severity] ?? 'warn'),
    h('span', w.nodes.length > 0 && h('b', w.nodes.join(', '), ': '), w.message, ' ', h('code', w.code),
      w.remedy && shown[i + 1]?.code !== w.code && h('span.remedy', w.remedy)))));
}

export function nodes(view) {
  const {status, admin} = view;
  const rows = status.nodes.map((n) => ({key: n.id, cells: [
    [link(n.name, `What if ${n.name} fails?`, () => whatIf(n.name)), h('span.sub.mono', n.address)],
    state(n.state),
    h('span.chips', parts(status.addresses, n.name)),
    n.store === 'none' ? '' : n.name === status.store.leader ? 'leader' : n.store,
    h('span.chips', Object.entries(n.labels ?? {}).map(([name, value]) => `${name}=${value}`).map((label) =>
      h('button.chip.label', {type: 'button', title: `What if all of ${label} fails?`, onclick: () => whatIf(label)}, label))),
    admin && n.state !== 'down' && (n.state === 'up'
      ? action('Drain', `Drain ${n.name}`, () => drainNode(view, n.name, false))
      : action('Resume', `Resume ${n.name}`, () => drainNode(view, n.name, true))),
  ]}));
  return [
    head('Nodes', h('span.faint', 'Choose a name or a label to see what its loss would do')),
    table(['Node', 'State', 'Addresses', 'Store', 'Labels', 'Actions'], rows),
  ];
}

// parts is what a node does for the addresses. Many of a kind are only counted.
function parts(addresses, node) {
  return [
    ['holds', 'holds', (a) => a.holder === node],
    ['next', 'leaving', (a) => a.draining?.some((d) => d.node === node)],
    ['next', 'next for', (a) => a.standbys?.[0] === node],
    ['next', 'standby for', (a) => a.standbys?.indexOf(node) > 0],
  ].map(([style, verb, fits]) => {
    const names = addresses.filter(fits).map((a) => a.name);
    if (names.length > 3) return h(`span.chip.${style}`, {title: names.join(', ')}, `${verb} ${names.length} addresses`);
    return names.length > 0 && h(`span.chip.${style}`, `${verb} ${names.join(', ')}`);
  });
}

export function addresses(view) {
  const rows = view.status.addresses.map((a) => ({key: a.name, cells: [
    [h('b', a.name), a.ips.map((ip) => h('span.sub.mono', ip))],
    a.holder ? [h('span.chip.holds', a.holder), a.since && h('span.faint.nowrap', ` for ${age(view, a.since)}`)] : state('nobody', 'bad'),
    a.standbys?.length > 0 ? h('span.chips', a.standbys.map((node) => h('span.chip.next', node))) : state('none', 'warn'),
    [
      sentence(a.reason ?? ''),
      a.draining?.map((d) => h('span.sub', `${d.node} still serves ${count(d.connections, 'connection')}`)),
      a.unfit?.map((u) => h('span.sub', `${u.node} is unfit: ${u.reason}`)),
    ],
    view.admin && a.standbys?.length > 0 && action('Move', `Move ${a.name}`, () => moveAddress(a)),
  ]}));
  return rows.length > 0 && [head('Addresses'), table(['Address', 'Holder', 'Standbys', 'Why', 'Actions'], rows)];
}

export function kubernetes({status: {kubernetes: k}}) {
  if (!k) return false;
  const rows = k.services.map((s) => ({key: s.name, cells: [
    [h('b', s.name), s.ips.map((ip) => h('span.sub.mono', ip))],
    [s.reason ? state(s.ips.length > 0 ? 'in part' : 'not served', 'warn') : state('served', 'good'), s.reason && h('span.sub', s.reason)],
    s.ports?.join(', '),
    `${s.via}, ${s.policy}`,
  ]}));
  return [
    head('Kubernetes', k.watching.length > 0 ? h('span.faint', `followed by ${k.watching.join(', ')}`) : state('no node follows the API', 'warn')),
    rows.length > 0 ? table(['Service', 'State', 'Ports', 'Via'], rows) : h('p.empty', 'No Service of type LoadBalancer is known.'),
  ];
}
