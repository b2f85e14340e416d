import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import type { Outgoing } from '../attempt/outgoing.ts';
import type { ByteString } from '../core/bytes.ts';
import type { ConnectionFault } from '../core/failure.ts';
import type { HeaderMap } from '../core/http.ts';
import type { Wire } from '../wires/wire.ts';

/** What every attempt of an exchange takes from the client's request. */
export interface Incoming {
  method: string;
  headers: HeaderMap;
  /** Says which header a secret goes in. */
  dialect: Wire;
  /** Decode any compressed answer, since it will be read. Otherwise only an event stream is decoded. */
  readsAnswer: boolean;
  /** A body that is streamed through, not held. */
  upload: Readable | undefined;
}

/** Nothing is called after `bodyEnded` or `failed`, nor once the attempt has been cancelled. */
export interface AttemptListener {
  connected(): void;
  /** The headers are the listener's own, and fit to pass on. */
  head(status: number, headers: HeaderMap): void;
  data(chunk: Buffer | ByteString): void;
  bodyEnded(): void;
  /** `detail` names the fault and holds no address or key. */
  failed(cause: ConnectionFault, detail: string): void;
  /** A listener with this asks for a WebSocket. On a 101 it is given the socket, and nothing else is called. */
  upgraded?(headers: HeaderMap, socket: Socket): void;
}

export interface AttemptHandle {
  pause(): void;
  resume(): void;
  cancel(): void;
}

/** Carries attempts to upstreams. */
export interface Transport {
  /** Calls the listener only after it has returned. */
  send(incoming: Incoming, outgoing: Outgoing, listener: AttemptListener): AttemptHandle;
}
