import type { Socket } from 'node:net';

/** A worker as its primary sees it, or the primary as a worker sees it. */
export interface Peer {
  send(message: Message, socket: Socket | undefined, options: { keepOpen: true }, sent: () => void): unknown;
  on(event: 'message', listener: (message: Message, socket?: Socket) => void): unknown;
  on(event: 'disconnect', listener: () => void): unknown;
}

type Message = { name: string; args: unknown[]; id?: number } | { id: number; answer: unknown };
type Calls<Table> = Record<keyof Table, (...args: never[]) => unknown>;
type Answer<Call extends (...args: never[]) => unknown> = Promise<Awaited<ReturnType<Call>> | undefined>;

/**
 * Calls the functions of another process, and lets it call ours. Arguments and answers are copied as by
 * `structuredClone`, and calls arrive in order. The functions must not throw.
 */
export class Channel<Theirs extends Calls<Theirs>, Ours extends Calls<Ours>> {
  private readonly peer: Peer;
  private readonly waiting = new Map<number, (answer: unknown) => void>();
  private lastId = 0;
  private isClosed = false;

  constructor(peer: Peer, ours: Ours) {
    this.peer = peer;
    peer.on('message', (message, socket) => {
      if ('answer' in message) return this.settle(message.id, message.answer);
      const { name, args, id } = message;
      const result = ours[name as keyof Ours](...((socket ? [socket] : args) as never[]));
      if (id !== undefined) void Promise.resolve(result).then((answer) => this.send({ id, answer }));
    });
    peer.on('disconnect', () => {
      this.isClosed = true;
      for (const id of this.waiting.keys()) this.settle(id, undefined);
    });
  }

  /** Gives nothing if the other process has gone. */
  ask<Name extends keyof Theirs & string>(name: Name, ...args: Parameters<Theirs[Name]>): Answer<Theirs[Name]> {
    return this.call(name, args) as Answer<Theirs[Name]>;
  }

  /** Asks with a socket as the only argument. This process keeps its own copy open. */
  askWithSocket<Name extends keyof Theirs & string>(name: Name, socket: Socket): Answer<Theirs[Name]> {
    return this.call(name, [], socket) as Answer<Theirs[Name]>;
  }

  tell<Name extends keyof Theirs & string>(name: Name, ...args: Parameters<Theirs[Name]>): void {
    this.send({ name, args });
  }

  private async call(name: string, args: unknown[], socket?: Socket): Promise<unknown> {
    if (this.isClosed) return undefined;
    const id = ++this.lastId;
    this.send({ name, args, id }, socket);
    return new Promise((resolve) => this.waiting.set(id, resolve));
  }

  private settle(id: number, answer: unknown): void {
    this.waiting.get(id)?.(answer);
    this.waiting.delete(id);
  }

  private send(message: Message, socket?: Socket): void {
    // A send fails only when the other process has gone, which `disconnect` reports.
    this.peer.send(message, socket, { keepOpen: true }, () => {});
  }
}
