// What the page shows stands after the `#` of its address, which browsers never send.

const parameters = (fragment) => new URLSearchParams(fragment.slice(1));

export const address = {
  get: (name) => parameters(location.hash).get(name) ?? "",

  /** The address with these values changed. An empty value is left out. */
  with(changes) {
    const values = parameters(location.hash);
    for (const [name, value] of Object.entries(changes)) value ? values.set(name, value) : values.delete(name);
    return location.pathname + (values.size ? `#${values}` : "");
  },

  replace: (changes) => history.replaceState(null, "", address.with(changes)),

  /** The Back button undoes this. */
  push(changes) {
    if (address.with(changes) !== address.with({})) history.pushState(null, "", address.with(changes));
  },
};

export const answerLink = (name) => `#${new URLSearchParams({ answer: name })}`;
