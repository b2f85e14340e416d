import type { ByteString } from '../core/bytes.ts';
import type { ApiError } from '../core/errors.ts';
import type { StatedError } from '../core/failure.ts';
import type { WireName } from '../core/record.ts';
import type { JsonBody } from '../json/body.ts';
import { asText, type Json, type JsonObject } from '../json/value.ts';
import type { SseFields } from '../sse/fields.ts';
import type { ArgumentPiece, ToolArguments } from './arguments.ts';
import type { Usage } from './usage.ts';

/** Everything that the gateway knows about one protocol. */
export interface Wire {
  readonly name: WireName;
  /** The header in which this protocol's servers expect a key. */
  readonly keyHeader: string;
  readonly heartbeat: ByteString;
  /** JSON keys whose values decide what an event means. Events that differ in one never share a shape. */
  readonly decidingKeys: readonly string[];
  /** Tool arguments come as the model writes them. On other wires they come a whole value at a time, after long pauses. */
  readonly streamsArguments?: true;
  /** The URL says whether to stream, and the body has no say. */
  readonly streamInUrl?: boolean;
  /** Recognises this wire's endpoints. */
  match(request: RequestLine): Endpoint | undefined;
  reader(options: ReaderOptions): StreamReader;
  /** The body of an HTTP error. */
  errorBody(error: ApiError): JsonObject;
  /** Absent on `opaque`, which has no answers to understand. */
  readonly generation?: Generation;
  /** Present where the provider keeps answers, and later calls name them. */
  readonly storage?: Storage;
}

export interface Storage {
  /** Notes on a call what its body says of stored responses. */
  read(
    body: JsonBody,
    call: { responseId: string | undefined; background: boolean; unstored: boolean; repeatable: boolean },
  ): void;
  /** Changes which response a call names. */
  repoint(call: { path: string; body: JsonBody | undefined }, responseId: string): void;
}

export interface RequestLine {
  method: string;
  /** Both are as the client wrote them; the query has no `?`. */
  path: string;
  query: string;
}

export interface Endpoint {
  /**
   * `generate` asks a model for an answer. `compute` is any other JSON call that names a model, such as embeddings.
   * `stored` reaches an earlier response by its id. `models` lists or describes models.
   */
  kind: 'generate' | 'compute' | 'stored' | 'models' | 'opaque';
  /** These are set where the URL says them, not the body. */
  model?: string;
  stream?: boolean;
  responseId?: string;
  /** Set where the endpoint takes its key in another header than the wire's. */
  dialect?: Wire;
}

/** What a call sends to an upstream, apart from headers. */
export interface Payload {
  path: string;
  query: string;
  body: JsonBody;
}

/** The part of a wire that deals in prompts and answers. */
export interface Generation {
  readonly requests: Requests;
  /** Reads a whole JSON answer. Gives nothing if the object is not one. */
  summarise(answer: JsonObject): AnswerSummary | undefined;
  /**
   * The events that would have streamed a whole JSON answer, in order, end marker included. Each is written when it is
   * asked for, since they may repeat much of the answer.
   * Text and reasoning each go in one delta, unless `split` divides them.
   */
  render(answer: JsonObject, split?: Split): Iterable<ByteString>;
  /** The reverse: the JSON answer that a whole stream's events add up to, if they do. It may alter the events. */
  fold(options: ReaderOptions): Fold;
}

/** Is sent each event as it arrives, and then nothing. Folding a long answer in one step would hold up other streams. */
export type Fold = Generator<void, JsonObject | undefined, JsonObject | undefined>;

export interface Requests {
  /** Which array holds the conversation. */
  readonly turnsKey: string;
  /** How many choices the request asks for. Absent where there is always one. */
  choices?(body: JsonBody): number;
  /** The most tokens that the answer may have. */
  tokenLimit(body: JsonBody): number | undefined;
  /** Whether the answer must be JSON, of which a fragment is useless. */
  isStructured(body: JsonBody): boolean;
  /** The same request, asking for events. */
  withStreaming(payload: Payload): Payload;
  /** The same request, asking for one JSON answer. */
  withoutStreaming(payload: Payload): Payload;
  /** The same request, asking for usage as well. Gives nothing where it comes anyway. */
  askingUsage?(body: JsonBody): JsonBody | undefined;
}

export interface AnswerSummary extends Usage {
  id?: string;
  /** The first choice's answer text. */
  text: string;
  finishReason: string | undefined;
  nativeFinishReason?: string;
  /** A normal stop with no output. */
  blank: boolean;
  /** A normal stop before the end of a tool call's arguments. */
  stoppedInsideCall?: boolean;
  /** The answer says that it failed, by its finish reason or status. */
  error?: StatedError;
}

export interface ReaderOptions {
  /** How many choices the request asked for. */
  choices: number;
  /** `finish_reason: optional`: the end marker alone proves an answer whole, or a clean end on some wires. */
  finishOptional: boolean;
  /** The most output that the request allows, over all its choices. */
  tokenLimit?: number;
}

/** Follows one stream of events. It never alters them. */
export interface StreamReader extends Usage {
  /** Every choice has had a finish, whatever came after it. */
  readonly hasFinish: boolean;
  /** The answer is whole if the body ends properly now: its finish follows its last output, or its marker has come. */
  readonly finished: boolean;
  /** The finish is a normal stop before the end of a tool call's arguments, so it does not count. */
  readonly stoppedInsideCall?: boolean;
  /** Whoever reads adds each reading's `calls` to this, since the reader may see an event twice or not at all. */
  readonly toolArguments?: ToolArguments;
  /** Under `finish_reason: optional`, a clean end would make the answer whole. */
  readonly mayEndUnmarked?: boolean;
  /** Output has followed a finish, so the upstream's finishes prove nothing if the connection breaks. */
  readonly provisional: boolean;
  /** Only usage and the end marker can still come, so `timeouts.finish` runs. */
  readonly closing: boolean;
  readonly finishReason: string | undefined;
  readonly nativeFinishReason?: string;
  /** The reason is the model's ordinary stop, not a limit, a filter or a tool call. */
  readonly stoppedNormally: boolean;
  /** A stream that is only passed through has shown its format, and that format's last event has not come. */
  readonly awaitsLast?: boolean;
  /** The upstream sent its end marker. */
  readonly endMarker: boolean;
  /** The id under which the provider keeps this answer, where it keeps one. */
  readonly responseId: string | undefined;
  /** `data` is the event's data, if that is a JSON object. */
  read(fields: SseFields, data: JsonObject | undefined): Reading;
  /** The body has ended properly, between two events. */
  noteCleanEnd?(): void;
  /** Another upstream's answer follows a cut. An end marker that came too early no longer counts. */
  restart(finishOptional: boolean): void;
  /** The bytes that close a stream which ended so. */
  ending(end: StreamEnd): ByteString;
}

/** What one event holds. */
export interface Reading {
  /**
   * The weightiest output in it. `none` is preamble, pings, usage and closing events; `other` is media, a refusal,
   * another choice's text and anything unfamiliar.
   */
  readonly output: 'none' | 'text' | 'reasoning' | 'tool' | 'other';
  /** Answer text of the first choice. */
  readonly text: string;
  /** The reasoning or tool arguments that it adds, where that is known. */
  readonly piece?: string;
  readonly calls?: readonly ArgumentPiece[];
  /** It is no output, but shows that the model has begun to think. */
  readonly thinks?: boolean;
  /** An event with a part of its own in the protocol. `usage` holds nothing else; `unparsed` is not JSON. */
  readonly role?: 'ping' | 'marker' | 'usage' | 'unknown' | 'unparsed';
  /** It has a finish reason. */
  readonly finishes?: boolean;
  readonly error?: StatedError;
  /** The error is in a form that SDKs do not raise. */
  readonly missed?: boolean;
  /**
   * Set on a plain delta: any event of the same shape reads the same, and leaves the reader as if only the last
   * of them had come. It is the path to `text` or `piece` in the JSON, or empty if there is neither.
   */
  readonly plain?: readonly (string | number)[];
}

export interface StreamEnd {
  /** Absent when the answer is whole. */
  error: ApiError | undefined;
  /** The upstream's own error event has gone out, and SDKs raise it. */
  raised?: boolean;
  /** An end marker that came too early and was kept back. */
  heldMarker?: ByteString;
  /** Text for chat UIs that ignore errors. */
  notice: string | undefined;
  /** The client sees an error only under `event: error`. */
  nameErrors: boolean;
}

/** Divides a text into the deltas that stream it. */
export type Split = (text: string) => string[];

/** The deltas of a field's text: none if it has no text, and one unless `split` divides it. */
export function deltasOf(value: Json | undefined, split: Split | undefined): string[] {
  const text = asText(value);
  if (text === undefined) return [];
  return split ? split(text) : [text];
}
