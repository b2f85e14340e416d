import { chat } from './chat/index.ts';
import { gemini } from './gemini/index.ts';
import { messages } from './messages/index.ts';
import { opaque } from './opaque.ts';
import { responses } from './responses/index.ts';

/** Every wire, in the order in which a path is offered to them. */
export const WIRES = { chat, messages, responses, gemini, opaque } as const;
