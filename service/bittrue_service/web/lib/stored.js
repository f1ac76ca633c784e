const opened = new Map();

/** A text that outlives a reload, where the browser's settings and the text's size allow that. */
export function stored(area, name) {
  if (!opened.has(name)) opened.set(name, open(area, name));
  return opened.get(name);
}

function open(area, name) {
  // Servers behind one proxy share an origin.
  const key = `bittrue ${location.pathname} ${name}`;
  const attempt = (action) => {
    try {
      return action(window[area]);
    } catch {
      return null;
    }
  };
  let value = attempt((storage) => storage.getItem(key)) ?? "";
  return {
    get value() {
      return value;
    },
    set value(text) {
      value = text;
      // First, so that a text too large to keep leaves no older one in its place.
      attempt((storage) => storage.removeItem(key));
      if (text) attempt((storage) => storage.setItem(key, text));
    },
  };
}
