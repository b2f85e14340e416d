// `@types/ws` leaves out the two exports that we use.
declare module 'ws' {
  import { Writable } from 'node:stream';

  /** Emits `message`, `ping`, `pong`, `conclude` for a close frame, and `error`. */
  export class Receiver extends Writable {
    constructor(options: { isServer: boolean; maxPayload: number; maxFragments: number; maxBufferedChunks: number });
  }

  export const Sender: {
    /** Masks `data` in place. */
    frame(data: Buffer, options: { fin: true; opcode: number; mask: boolean }): Buffer[];
  };
}
