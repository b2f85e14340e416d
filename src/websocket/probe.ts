// Both ends of the doctor's check. The gateway answers an upgrade that has the probe header itself, and echoes it.
import { hash, randomBytes } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { ClientRequest } from '../admission/request.ts';
import type { ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import { Ledger } from '../core/ledger.ts';
import { PROBE_HEADER } from '../probe/streams.ts';
import { upgradeAlone } from '../upstream/lone-request.ts';
import { BINARY, ignore, Peer, TEXT } from './peer.ts';

/** RFC 6455, section 1.3. */
const ACCEPT_GUID = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
const DEADLINE_MS = 10_000;
const LIMITS = { maxMessageBytes: 128 * 1024, timeout: DEADLINE_MS };
const DONE = { code: 1000, reason: '' };
const IGNORE_EVENTS = { flowChanged: ignore, ended: ignore, crashed: ignore };
/** Each is longer than a read from a socket. */
const MESSAGES = [
  { opcode: TEXT, data: Buffer.from('流式传输测试🌊é '.repeat(4096)) },
  { opcode: BINARY, data: Buffer.from(Uint8Array.from({ length: 100_000 }, (_, at) => at)) },
];

/** `refusal` is what the same upgrade would have got without the probe header. The close frame tells it. */
export function answerProbe(request: ClientRequest, response: ServerResponse, refusal: ApiError | undefined): void {
  const { message, services, ownHeaders } = request;
  if (!request.letGo()) return;
  const accept = hash('sha1', `${message.headers['sec-websocket-key']}${ACCEPT_GUID}`, 'base64');
  const headers = { connection: 'Upgrade', upgrade: 'websocket', 'sec-websocket-accept': accept };
  response.writeHead(101, { ...ownHeaders, ...headers }).flushHeaders();
  let left = MESSAGES.length;
  const peer = new Peer(
    message.socket,
    { ...LIMITS, isClient: true, ledger: services.ledger },
    {
      ...IGNORE_EVENTS,
      received(_from, opcode, data) {
        if (opcode !== TEXT && opcode !== BINARY) return;
        peer.send(opcode, data);
        if (--left === 0) peer.close({ ...DONE, reason: refusal?.message ?? '' });
      },
    },
  );
  const deadline = setTimeout(() => message.socket.destroy(), DEADLINE_MS);
  response.once('close', () => clearTimeout(deadline));
}

export interface ProbeResult {
  /** Absent if no response came. */
  status?: number;
  /** Every message came back unchanged, and then a normal close. */
  isWhole?: boolean;
  /** Why the gateway would refuse a real upgrade on this path. */
  refusal?: string;
}

/** Never rejects. */
export async function sendProbe(url: URL, headers: HeaderMap): Promise<ProbeResult> {
  const handshake = { 'sec-websocket-version': '13', 'sec-websocket-key': randomBytes(16).toString('base64') };
  const signal = AbortSignal.timeout(DEADLINE_MS);
  const answer = await upgradeAlone(url, { ...headers, ...handshake, [PROBE_HEADER]: '1' }, signal).catch(ignore);
  return answer?.socket ? { status: 101, ...(await echoOver(answer.socket, signal)) } : { status: answer?.status };
}

function echoOver(socket: Socket, signal: AbortSignal): Promise<ProbeResult> {
  const { promise, resolve } = Promise.withResolvers<ProbeResult>();
  let echoed = 0;
  const peer = new Peer(
    socket,
    { ...LIMITS, isClient: false, ledger: new Ledger(Infinity) },
    {
      ...IGNORE_EVENTS,
      received(_from, opcode, data) {
        if (opcode === MESSAGES[echoed]?.opcode && MESSAGES[echoed]?.data.equals(data)) echoed++;
      },
      ended: (_from, { code, reason }) =>
        resolve({ isWhole: echoed === MESSAGES.length && code === DONE.code, refusal: reason || undefined }),
    },
  );
  signal.addEventListener('abort', () => socket.destroy());
  // Sending masks the bytes in place.
  for (const { opcode, data } of MESSAGES) peer.send(opcode, Buffer.from(data));
  return promise;
}
