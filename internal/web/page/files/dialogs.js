// What opens on a click: whatif, a replica's log, and an admin's changes.

import {post} from './api.js';
import {byId, h, render} from './dom.js';
import {clock, count, mark, sentence, state} from './parts.js';

// open shows a dialog, and returns its body.
function open(title, content, ...buttons) {
  const dialog = byId('dialog');
  const body = h('div.body', content);
  const close = h('button', {type: 'button', autofocus: true, onclick: () => dialog.close()}, buttons.length > 0 ? 'Cancel' : 'Close');
  dialog.replaceChildren(h('h2', {id: 'dialog-title'}, title), body, h('div.buttons', close, buttons));
  dialog.showModal();
  return body;
}

const failure = (error) => h('p.error', {role: 'alert'}, sentence(error.message));

// fill shows what load makes, or why it cannot.
async function fill(element, load) {
  render(element, h('p.faint', 'Asking the cluster…'));
  render(element, await load().catch(failure));
}

let toastTimer;

export function toast(text) {
  byId('toast').textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId('toast').replaceChildren(), 10000);
}

// confirm asks before change, which returns what to tell the user.
function confirm(title, content, verb, change) {
  const outcome = h('div');
  const go = h('button.primary', {id: 'confirm', type: 'button'}, verb);
  go.onclick = async () => {
    go.disabled = true;
    render(outcome, h('p.faint', 'Working…'));
    try {
      toast(await change());
      if (go.isConnected) byId('dialog').close();
    } catch (error) {
      render(outcome, failure(error));
      if (!go.isConnected || !byId('dialog').open) toast(sentence(error.message));
      go.disabled = false;
    }
    document.dispatchEvent(new Event('changed'));
  };
  open(title, [content, outcome], go);
}

const effect = (tone, text, notes = []) => h('li', mark(tone), h('span', text, notes.map((note) => h('span.sub', note))));

export function whatIf(lose) {
  fill(open(lose.includes('=') ? `What if all of ${lose} fails?` : `What if ${lose} fails?`), async () => {
    const {drain, nodes, addresses, store, services} = await post('whatif', {lose});
    const voters = `${store.left} of ${count(store.voters, 'voter')}`;
    return [h('p.faint', `Without ${nodes.join(', ')}:`), h('ul.effects',
      addresses?.length > 0
        ? addresses.map((m) => m.to ? effect('good', `Address ${m.address} moves from ${m.from} to ${m.to}.`) : effect('bad', m.reason ? `Address ${m.address} has no holder: ${m.reason}.` : `Address ${m.address} has no fit node left.`))
        : effect('good', 'No address moves.'),
      store.quorum
        ? effect('good', `The store keeps its quorum, with ${voters}.`)
        : effect('bad', `The store loses its quorum, with ${voters}.`, ['No replica is replaced, and exclusive ones stop.']),
      drain?.map((o) => effect('bad', `A drain would be refused${o.passing ? ' for now' : ''}.`, [o.reason])),
      services?.map(serviceLoss))];
  });
}

function serviceLoss(s) {
  if (s.left === s.ready) return effect('good', `Service ${s.name} loses no replica.`);
  const fate = s.left === 0 ? 'goes down' : `keeps ${s.left} of its ${s.ready} ready replicas${s.majority ? '' : ', which is no majority'}`;
  const later = s.recovers > s.left ? `recovers to ${s.recovers} of ${s.wanted}` : 'nothing is replaced';
  return effect(s.left === 0 ? 'bad' : 'warn', `Service ${s.name} ${fate}, and ${later}.`, s.notes);
}

export function showReplica(service, replica) {
  const log = h('div');
  const ports = Object.entries(replica.ports ?? {}).map(([name, port]) => `${name || 'port'} ${port}`);
  const facts = [replica.node && `on ${replica.node}`, ...ports, count(replica.restarts ?? 0, 'restart')];
  open(`${service.name}-${replica.index}`, [
    h('p', state(replica.state), h('span.faint', ` ${facts.filter(Boolean).join(' · ')}`)),
    [replica.reason, replica.warning].map((text) => text && h('p', sentence(text))),
    log,
  ]);
  fill(log, async () => {
    const {lines, missing} = await post('logs', {service: service.name, index: replica.index, tail: 100});
    return [
      lines?.length > 0
        ? h('div.log', {tabindex: 0, role: 'region', 'aria-label': 'Its last lines of output'},
          h('pre', lines.map((line) => [h('span.faint', clock(line.time), ' '), line.text, '\n'])))
        : h('p.faint', 'It has written nothing.'),
      Object.entries(missing ?? {}).map(([node, why]) => h('p.faint', `Nothing from ${node}: ${why}`)),
    ];
  });
}

const moved = (m) => m.from === m.to ? `${m.address} is already on ${m.to}.` : `${m.address} moved from ${m.from} to ${m.to}.`;

export function moveAddress(address) {
  const target = h('select', {id: 'target'}, address.standbys.map((node) => h('option', {value: node}, node)));
  confirm(`Move ${address.name}`,
    [h('label', 'To', target), h('p.faint', `Established connections stay with ${address.holder} until they end.`)],
    'Move', async () => moved(await post('move', {address: address.name, to: target.value})));
}

export function drainNode({status}, node, resume) {
  const held = status.addresses.filter((a) => a.holder === node).map((a) => a.name);
  const running = status.services.flatMap((s) => s.replicas).filter((r) => r.node === node).length;
  const runs = (status.jobs ?? []).filter((job) => job.current?.state === 'running' && job.current.node === node).map((job) => job.name);
  const text = resume
    ? 'It takes part again, and gets its share of replicas back.'
    : `It holds ${held.join(', ') || 'no address'} and runs ${count(running, 'replica')}. They go to other nodes, with no connection lost, but replicas with data stop in place. It shows as drained once all have gone, and stays so until it is resumed.`;
  const verb = resume ? 'Resume' : 'Drain';
  const unfinished = !resume && runs.length > 0 && h('p', `A run of ${runs.join(', ')} goes on there. A reboot before it has ended would cut it short.`);
  const force = h('input', {id: 'force', type: 'checkbox'});
  const choice = !resume && running > 0 && h('label.check', force, 'Force: stop its replicas even if that takes a service down');
  confirm(`${verb} ${node}`, [h('p', text), unfinished, choice], verb, async () => {
    const {moves, kept} = await post('drain', {node, resume, force: force.checked});
    if (resume) return `${node} takes part again.`;
    return [`${node} is draining.`, ...(moves ?? []).map(moved), ...(kept ?? []).map((name) => `${name} stays, as no other node can serve it.`)].join(' ');
  });
}

export function drainBackend(balancer, backend, resume) {
  const text = resume ? `It gets new clients of ${balancer} again.` : `On every node, it gets no new clients of ${balancer}, and keeps those it has.`;
  const verb = resume ? 'Resume' : 'Drain';
  confirm(`${verb} ${backend.name}`, h('p', text), verb, async () => {
    const request = {balancer, exact: true, backend: backend.address || backend.name, state: resume ? 'ready' : 'drain'};
    const {behind} = await post('backend', request);
    return [`${backend.name} is ${resume ? 'resumed' : 'drained'}.`, ...(behind ?? []).map((lag) => `Not yet on ${lag.node}: ${lag.reason}.`)].join(' ');
  });
}
