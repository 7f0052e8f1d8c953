// Small pieces that the panels share.

import {h} from './dom.js';

const tones = {
  good: ['up', 'ready', 'steady'],
  bad: ['down', 'unreachable', 'not-ready', 'failed', 'halted', 'restarting', 'unknown'],
  warn: ['draining', 'drained', 'degraded', 'frozen', 'waiting'],
};

export const toneOf = (state) => Object.keys(tones).find((tone) => tones[tone].includes(state)) ?? 'idle';

export const severityTones = {problem: 'bad', warning: 'warn', note: 'idle', good: 'good'};

// Each tone has a shape of its own, so none is told by colour alone.
export const mark = (tone) => h(`span.mark.${tone}`, {'aria-hidden': 'true'});

export const state = (word, tone = toneOf(word)) => h(`span.status.${tone}`, mark(tone), word.replace('-', ' '));

export const count = (n, thing, things = thing + 's') => `${n} ${n === 1 ? thing : things}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// age is by the cluster's clock, which the browser's may not match.
export function age(view, time) {
  const seconds = Math.max(0, (Date.parse(view.time) - Date.parse(time)) / 1000);
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

export function scaled(n, unit = '') {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.max(n, 1)) / 3)));
  const value = n / 1000 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))}${unit && ' '}${['', 'k', 'M', 'G', 'T'][power]}${unit}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString([], {hourCycle: 'h23'});

export const head = (title, ...rest) => h('div.head', h('h2', title), rest);

// table takes column titles, and rows of {key, cells}. On a phone each cell shows
// its title itself.
export function table(titles, rows) {
  const name = (i) => titles[i].toLowerCase().replaceAll(' ', '-');
  return h('table.list',
    h('thead', h('tr', titles.map((title, i) => h(`th.${name(i)}`, {scope: 'col'}, h('span', title))))),
    h('tbody', rows.map(({key, cells}) => h('tr', {'data-key': key},
      cells.map((cell, i) => i === 0 ? h('th', {scope: 'row'}, cell) : h(`td.${name(i)}`, {'data-title': titles[i]}, cell))))));
}

export const action = (text, label, onclick) => h('button.small', {type: 'button', 'aria-label': label, onclick}, text);

export const link = (text, label, onclick) => h('button.link', {type: 'button', 'aria-label': label, title: label, onclick}, text);

const graphPoints = 60;

// graph draws points from the right edge, which is now, on a scale up to top.
export function graph(points, top, label) {
  const height = 24;
  const left = graphPoints - points.length;
  const line = points.map((p, i) => `${left + i},${(height - 1 - (height - 3) * p / (top || 1)).toFixed(1)}`).join(' L');
  return h('svg.graph', {viewBox: `0 0 ${graphPoints - 1} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label},
    h('path.floor', {d: `M0,${height - 1} H${graphPoints - 1}`}),
    points.length > 1 && [h('path.area', {d: `M${left},${height - 1} L${line} V${height - 1} Z`}), h('path.line', {d: `M${line}`})]);
}
