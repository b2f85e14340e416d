import type { ByteString } from '../../core/bytes.ts';
import { asText, objectsOf, type Json, type JsonObject } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { deltasOf, type Split } from '../wire.ts';

type Event = JsonObject & { type: string };

/** A field that streams: it starts empty, grows by `<events>.delta` and is repeated in `<events>.done`. */
interface Streamed {
  field: string;
  events: string;
}

/** By the type of the item or part that holds the field. Any other kind goes whole. */
const STREAMED = new Map<Json | undefined, Streamed>([
  ['output_text', { field: 'text', events: 'response.output_text' }],
  ['refusal', { field: 'refusal', events: 'response.refusal' }],
  ['reasoning_text', { field: 'text', events: 'response.reasoning_text' }],
  ['summary_text', { field: 'text', events: 'response.reasoning_summary_text' }],
  ['function_call', { field: 'arguments', events: 'response.function_call_arguments' }],
  ['mcp_call', { field: 'arguments', events: 'response.mcp_call_arguments' }],
  ['custom_tool_call', { field: 'input', events: 'response.custom_tool_call_input' }],
  ['code_interpreter_call', { field: 'code', events: 'response.code_interpreter_call_code' }],
]);

/** The lists of parts in a message or a reasoning item. */
const PART_LISTS = [
  { list: 'summary', index: 'summary_index', events: 'response.reasoning_summary_part' },
  { list: 'content', index: 'content_index', events: 'response.content_part' },
];

/** A response in any other state is not over, and gets no terminal event. */
const TERMINAL = ['completed', 'incomplete', 'failed'];

export function render(answer: JsonObject, split?: Split): Iterable<ByteString> {
  const status = asText(answer.status) ?? 'completed';
  const response = {
    ...answer,
    status: 'in_progress',
    completed_at: undefined,
    error: null,
    incomplete_details: null,
    output: [],
    output_text: undefined,
    usage: null,
  };
  const events: Event[] = [
    { type: 'response.created', response },
    { type: 'response.in_progress', response },
    ...objectsOf(answer.output).flatMap((item, index) => itemEvents(item, index, split)),
    ...(TERMINAL.includes(status) ? [{ type: `response.${status}`, response: answer }] : []),
  ];
  return events.values().map((event, position) => writeEvent({ ...event, sequence_number: position }, event.type));
}

function itemEvents(item: JsonObject, outputIndex: number, split: Split | undefined): Event[] {
  const place = { item_id: item.id, output_index: outputIndex };
  const hasParts = item.type === 'message' || item.type === 'reasoning';
  const lists = hasParts ? PART_LISTS.filter(({ list }) => Array.isArray(item[list])) : [];
  const opening = emptied(item);
  if (item.status !== undefined) opening.status = 'in_progress';
  for (const { list } of lists) opening[list] = [];
  return [
    { type: 'response.output_item.added', output_index: outputIndex, item: opening },
    ...fieldEvents(item, place, undefined),
    ...lists.flatMap(({ list, index, events }) =>
      objectsOf(item[list]).flatMap((part, position) =>
        partEvents(part, events, { ...place, [index]: position }, split),
      ),
    ),
    { type: 'response.output_item.done', output_index: outputIndex, item },
  ];
}

function partEvents(part: JsonObject, events: string, place: JsonObject, split: Split | undefined): Event[] {
  return [
    { type: `${events}.added`, ...place, part: emptied(part) },
    ...fieldEvents(part, place, split),
    { type: `${events}.done`, ...place, part },
  ];
}

function emptied(holder: JsonObject): JsonObject {
  const streamed = STREAMED.get(holder.type);
  const opening = streamed ? { ...holder, [streamed.field]: '' } : { ...holder };
  return holder.type === 'output_text' ? { ...opening, annotations: [], logprobs: [] } : opening;
}

function fieldEvents(holder: JsonObject, place: JsonObject, split: Split | undefined): Event[] {
  const streamed = STREAMED.get(holder.type);
  if (!streamed) return [];
  const { field, events } = streamed;
  const isText = holder.type === 'output_text';
  return [
    ...deltasOf(holder[field], split).map((delta) => ({
      type: `${events}.delta`,
      ...place,
      delta,
      logprobs: isText ? [] : undefined,
    })),
    ...objectsOf(holder.annotations).map((annotation, position) => ({
      type: `${events}.annotation.added`,
      ...place,
      annotation_index: position,
      annotation,
    })),
    {
      type: `${events}.done`,
      ...place,
      name: holder.name,
      [field]: holder[field] ?? '',
      logprobs: isText ? (holder.logprobs ?? []) : undefined,
    },
  ];
}
