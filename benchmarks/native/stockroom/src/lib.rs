use std::collections::BTreeMap;

#[derive(Default)]
pub struct Stock {
    counts: BTreeMap<u32, i64>,
}

#[no_mangle]
pub extern "C" fn stock_new() -> *mut Stock {
    Box::into_raw(Box::default())
} // stock_new

#[no_mangle]
pub unsafe extern "C" fn stock_add(handle: *mut Stock, item: u32, count: i64) -> i64 {
    let held = (*handle).counts.entry(item).or_insert(0);
    *held += count;
    *held
} // stock_add

#[no_mangle]
pub unsafe extern "C" fn stock_take(handle: *mut Stock, item: u32, count: i64) -> i64 {
    let mut stock = Box::from_raw(handle);
    let left = match stock.counts.get_mut(&item) {
        Some(held) if *held >= count => {
            *held -= count;
            *held
        }
        _ => return -1,
    };
    std::mem::forget(stock);
    left
} // stock_take

#[no_mangle]
pub unsafe extern "C" fn stock_free(handle: *mut Stock) {
    drop(Box::from_raw(handle));
} // stock_free
