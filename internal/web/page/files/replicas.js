// The grid of replicas: a row for each service, a column for each node, by zone.

import {h} from './dom.js';
import {showReplica, whatIf} from './dialogs.js';
import {head, link, mark, state, toneOf} from './parts.js';

// zones groups the nodes by the first of these labels that any has.
function zones(nodes) {
  const label = ['zone', 'topology.kubernetes.io/zone', 'rack'].find((name) => nodes.some((n) => n.labels?.[name]));
  const zoneOf = (n) => n.labels?.[label] ?? '';
  return [...new Set(nodes.map(zoneOf))].sort().map((name) => ({label, name, nodes: nodes.filter((n) => zoneOf(n) === name)}));
}

export function replicas({status}) {
  if (status.services.length === 0) return false;
  const groups = zones(status.nodes);
  const nodes = groups.flatMap((zone) => zone.nodes);
  const homeless = (r) => !nodes.some((n) => n.name === r.node);
  const anyHomeless = status.services.some((s) => s.replicas.some(homeless));
  const zoneTitle = ({label, name}) => name
    ? link(`${label.split('/').at(-1)} ${name}`, `What if all of ${label}=${name} fails?`, () => whatIf(`${label}=${name}`))
    : h('span.faint', 'no zone');
  const cell = (service, belongs, lost) => h('td', {class: lost && 'lost'}, h('span.chips', service.replicas.filter(belongs).map((r) => chip(service, r))));

  return [head('Replicas'), h('div.scroll', {tabindex: 0, role: 'region', 'aria-label': 'Replicas by zone and node'}, h('table.grid',
    h('thead',
      groups[0].label && h('tr.zones', h('td'), groups.map((zone) => h('th', {scope: 'colgroup', colspan: zone.nodes.length}, zoneTitle(zone)))),
      h('tr', h('td'),
        nodes.map((n) => h('th', {scope: 'col'}, link(n.name, `What if ${n.name} fails?`, () => whatIf(n.name)), n.state !== 'up' && [' ', state(n.state)])),
        anyHomeless && h('th', {scope: 'col'}, 'no place'))),
    h('tbody', status.services.map((s) => h('tr', {'data-key': s.name},
      h('th', {scope: 'row'}, h('b', s.name), ' ', state(s.state), h('span.sub', `${s.ready} of ${s.wanted} ready`),
        [s.reason, ...s.notes ?? []].map((note) => note && h('span.sub', note))),
      nodes.map((n) => cell(s, (r) => r.node === n.name, n.state === 'down')),
      anyHomeless && cell(s, homeless))))))];
}

function chip(service, replica) {
  const tone = toneOf(replica.state);
  const label = `${service.name}-${replica.index}: ${replica.state}${replica.reason ? ', ' + replica.reason : ''}`;
  return h(`button.replica.${tone}`, {type: 'button', 'data-key': replica.index, title: label, 'aria-label': label, onclick: () => showReplica(service, replica)},
    mark(tone), `${service.name}-${replica.index}`);
}
