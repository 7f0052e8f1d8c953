// The panel of jobs: each with its last run, and the one under way.

import {h} from './dom.js';
import {head, state, table} from './parts.js';

const tones = {succeeded: 'good', running: 'good', failed: 'bad'};

const when = (time) => new Date(time).toLocaleString();

function run(r) {
  return r && [
    state(r.state, tones[r.state] ?? 'warn'),
    h('span.sub', [when(r.last_due ?? r.due), r.node && ` on ${r.node}`]),
    r.reason && h('span.sub', r.reason),
  ];
}

export function jobs({status}) {
  const rows = (status.jobs ?? []).map((job) => ({key: job.name, cells: [
    [h('b', job.name), job.schedule && h('span.sub.mono', `${job.schedule} ${job.time_zone}`)],
    run(job.last),
    run(job.current),
    job.next && when(job.next),
  ]}));
  return rows.length > 0 && [head('Jobs'), table(['Job', 'Last run', 'Now', 'Next'], rows)];
}
