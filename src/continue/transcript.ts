import { Pieces, type ByteString } from '../core/bytes.ts';
import { asText, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';

/**
 * Turns one event of the second answer into what the client gets, which may be nothing. `text` replaces the
 * event's own text, and may be non-empty on any event. `joined` says that the seam has been found. Reasoning is
 * dropped. Errors, and end markers that are not JSON, are the caller's business.
 */
export type Rewrite = (data: JsonObject, text: string, joined: boolean) => ByteString;

/**
 * What a client has been sent of one answer, so that another answer's events can be put in the same terms.
 * It is kept only while that answer could still be continued.
 */
export abstract class Transcript {
  readonly text = new Pieces();
  /** Whether the stream stands where more text can follow, and not inside a thinking block. */
  abstract readonly canContinue: boolean;
  /** The upstream has said that its latest text is over, on a wire that says so before the finish. */
  textClosed = false;
  /** Absent until a second answer begins. From then on every event is one that `emit` has already followed. */
  private events: ByteString | undefined;

  /**
   * Told of each event that goes to the client, with its answer text. A run of plain deltas comes without `data`,
   * and then the last of them once more, with `data` and no text.
   */
  observe(data: JsonObject | undefined, text: string): void {
    if (text !== '') this.text.add(text);
    if (this.events === undefined) this.follow(data, text);
  }

  /** Starts on another answer. With nothing observed yet (`from-last`), that answer's preamble goes out at the join. */
  begin(): Rewrite {
    this.events = '';
    return (data, text, joined) => {
      this.events = '';
      this.splice(data, text, joined);
      return this.events;
    };
  }

  protected abstract follow(data: JsonObject | undefined, text: string): void;

  /** A `Rewrite` that gives its events to `emit`. */
  protected abstract splice(data: JsonObject, text: string, joined: boolean): void;

  protected emit(data: JsonObject, text = ''): void {
    this.follow(data, text);
    this.events += this.write(data);
  }

  protected write(data: JsonObject): ByteString {
    return writeEvent(data, asText(data.type));
  }
}
