// Calls to the API, with the browser's session.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// The cookie alone can only read. The token that goes with it is kept by origin,
// out of reach of other ports on the same address.
export const csrf = {
  get: () => localStorage.getItem('csrf') ?? '',
  set: (token) => localStorage.setItem('csrf', token),
  clear: () => localStorage.removeItem('csrf'),
};

async function call(path, options) {
  let response, answer;
  try {
    response = await fetch('v1/' + path, options);
    answer = await response.json();
  } catch {
    throw new Refusal('the node does not answer', 0);
  }
  if (!response.ok) throw new Refusal(answer.error ?? response.statusText, response.status);
  return answer;
}

// get gives up soon: the address may be on its way to another node.
export const get = (path) => call(path, {signal: AbortSignal.timeout(6000)});

export const post = (path, body = {}) => call(path, {
  method: 'POST',
  headers: {'Content-Type': 'application/json', 'X-CSRF-Token': csrf.get()},
  body: JSON.stringify(body),
});
